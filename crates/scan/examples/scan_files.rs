//! Scans the files named on standard input, one a line, and prints their findings and the time taken.
//! The one argument, if any, is clamd's socket.

use std::{
    env,
    fs::File,
    io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use sandweir_model::shown;
use sandweir_scan::Scanner;

fn main() -> io::Result<()> {
    let scanner = Scanner::new(env::args_os().nth(1).map(PathBuf::from).as_deref());
    let (mut first, mut total) = (None, Duration::ZERO);
    for name in io::stdin().lines() {
        let (name, start) = (name?, Instant::now());
        let mut file = File::open(&name)?;
        let scanned = scanner.scan(Path::new(&name), file.metadata()?.len(), &mut file)?;
        first.get_or_insert(start.elapsed());
        total += start.elapsed();
        for found in scanned.findings {
            println!("{} {}: {}", found.kind, shown(&name), found.detail);
        }
    }
    eprintln!("first file {:?}, all {total:?}", first.unwrap_or_default());
    Ok(())
}
