//! Types from content, native code, and names that promise something else.

use std::{io::Cursor, path::Path};

use sandweir_model::FindingKind::{Executable, Secret, TypeMismatch};
use sandweir_scan::Scanner;

use crate::fixture::*;

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR";

#[test]
fn the_type_comes_from_the_content() {
    for (bytes, expected) in [
        (&elf()[..], "application/x-executable"),
        (PNG, "image/png"),
        (b"BMW sales rose", "text/plain"),
        (b"", "text/plain"),
        (b"\0\x02\x03\x04", "application/octet-stream"),
        (&tar("MZ", b"a"), "application/x-tar"),
    ] {
        assert_eq!(scan("a.pdf", bytes).media_type, expected);
    }
}

#[test]
fn native_code_is_held_even_in_an_archive() {
    let pe = [&b"MZ"[..], &[0; 58], b"\x40\0\0\0PE\0\0"].concat();
    assert!(only(Executable, pe).contains("PE"));
    assert!(only(Executable, b"\xcf\xfa\xed\xfe\x07\0\0\x01").contains("Mach-O"));
    assert!(only(Executable, gzip(&tar("bin/a", &elf()))).starts_with("in bin/a: "));
    assert_eq!(kinds("a", "MZ is a name. ".repeat(9)), []);
    assert_eq!(kinds("A.class", b"\xca\xfe\xba\xbe\0\0\0\x41"), []);
}

#[test]
fn content_that_contradicts_its_extension_is_held() {
    assert_eq!(kinds("a.PNG", elf()), [Executable, TypeMismatch]);
    assert_eq!(kinds("a.jpg", "#!/bin/sh\nid\n"), [TypeMismatch]);
    assert_eq!(kinds("a.txt", zip("a", b"a")), [TypeMismatch]);
    assert_eq!(kinds("a.py", PNG), [TypeMismatch]);
}

#[test]
fn ordinary_files_raise_no_alarm() {
    let zipped = zip("a.txt", b"a");
    for (name, bytes) in [
        ("a.jar", &zipped[..]),
        ("a.docx", &zipped),
        ("a.whl", &zipped),
        ("a.ts", b"export {}"),
        ("a.md", b"ID3 tags"),
        ("a.txt", b"caf\xe9 \x1b[1m"),
        ("a.ps1", b"\xff\xfea\0"),
        ("a.jpg", PNG),
        ("a.png", b""),
        ("a.png", b"version https://git-lfs.example/spec/v1\n"),
        ("a.tar", &[0; 10240]),
        ("a.zip", &Zip::default().finish()),
    ] {
        assert_eq!(kinds(name, bytes), [], "{name}");
    }
}

#[test]
fn all_of_the_content_is_read_whatever_its_stated_size_and_position() {
    let mut content = Cursor::new(format!("{}\n{}", " ".repeat(100_000), token()));
    content.set_position(u64::MAX);
    let scanned = Scanner::new(None).scan(Path::new("a"), 3, &mut content);
    assert_eq!(scanned.unwrap().findings[0].kind, Secret);
}
