//! The malware scan, against a mock daemon on a socket of the test's own.

use std::{
    io::{self, Read, Write},
    os::unix::net::{UnixListener, UnixStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use sandweir_model::{Finding, FindingKind, Scan, Verdict};
use sandweir_scan::Scanner;

use crate::fixture::*;

const SIZE_LIMIT: usize = 100_000;

struct Mock {
    scanner: Scanner,
    connections: Arc<AtomicUsize>,
    _folder: tempfile::TempDir,
}

impl Mock {
    fn new(serve: fn(UnixStream) -> io::Result<()>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("clamd");
        let listener = UnixListener::bind(&socket).unwrap();
        let connections = Arc::new(AtomicUsize::new(0));
        let count = connections.clone();
        thread::spawn(move || {
            for stream in listener.incoming() {
                count.fetch_add(1, SeqCst);
                thread::spawn(move || serve(stream?));
            }
        });
        Self {
            scanner: Scanner::new(Some(&socket)),
            connections,
            _folder: folder,
        }
    }

    fn scan(&self, text: &str) -> Vec<Finding> {
        scan_with(&self.scanner, "a", text).findings
    }
}

fn take(stream: &mut UnixStream, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

/// Replies to each file with the file's own text, and hangs up after one that ends in a space.
fn echo(mut stream: UnixStream) -> io::Result<()> {
    assert_eq!(take(&mut stream, 17)?, b"zIDSESSION\0zPING\0");
    stream.write_all(b"1: PONG\0")?;
    for number in 2..99 {
        assert_eq!(take(&mut stream, 10)?, b"zINSTREAM\0");
        let mut text = String::new();
        while let length @ 1.. = u32::from_be_bytes(take(&mut stream, 4)?.try_into().unwrap()) {
            text.push_str(str::from_utf8(&take(&mut stream, length as usize)?).unwrap());
            if text.len() > SIZE_LIMIT {
                return write!(stream, "{number}: INSTREAM size limit exceeded. ERROR\0");
            }
        }
        write!(stream, "{number}: stream: {}\0", text.trim())?;
        if text.ends_with(' ') {
            break;
        }
    }
    Ok(())
}

#[track_caller]
fn assert_held(findings: &[Finding], why: &str) {
    assert_eq!(
        (findings[0].kind, findings[0].verdict),
        (FindingKind::Unscanned, Verdict::Review)
    );
    assert!(findings[0].detail.contains(why), "{findings:?}");
}

#[test]
fn a_hit_is_blocked_and_files_share_one_connection() {
    let mock = Mock::new(echo);
    assert!(!mock.scanner.scans().contains(&Scan::Malware));
    assert_eq!(mock.scan("OK"), []);
    let hit = &mock.scan("Test.Canary FOUND")[0];
    assert_eq!(
        (hit.kind, hit.verdict),
        (FindingKind::Malware, Verdict::Block)
    );
    assert!(hit.detail.contains("Test.Canary"));
    assert!(mock.scanner.scans().contains(&Scan::Malware));
    assert_eq!(mock.connections.load(SeqCst), 1);
}

#[test]
fn an_error_or_a_limit_holds_that_file_only() {
    let mock = Mock::new(echo);
    assert_held(&mock.scan("No memory ERROR"), "No memory");
    assert_held(&mock.scan("NOT OK"), "NOT OK");
    assert_held(
        &mock.scan("Heuristics.Limits.Exceeded.MaxFileSize FOUND"),
        "MaxFileSize",
    );
    assert_held(&mock.scan(&"a".repeat(10 * SIZE_LIMIT)), "size limit");
    assert!(!mock.scanner.scans().contains(&Scan::Malware));
    assert_eq!(mock.scan("OK"), []);
}

#[test]
fn a_connection_that_the_daemon_closed_is_opened_again() {
    let mock = Mock::new(echo);
    assert_eq!([mock.scan("OK "), mock.scan("OK")], [[], []]);
    assert_eq!(mock.connections.load(SeqCst), 2);
}

#[test]
fn a_silent_daemon_is_waited_for_once() {
    let mock = Mock::new(|mut stream| io::copy(&mut stream, &mut io::sink()).map(drop));
    for _ in 0..3 {
        assert_held(&mock.scan("OK"), "in time");
    }
    assert_eq!(mock.connections.load(SeqCst), 1);
}

#[test]
fn a_missing_daemon_holds_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let scanner = Scanner::new(Some(&folder.path().join("clamd")));
    assert_held(&scan_with(&scanner, "a", "a").findings, "no answer");
    assert_eq!(
        scanner.scans(),
        [Scan::Types, Scan::Secrets, Scan::Archives]
    );
}
