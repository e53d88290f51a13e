//! Prints the median time, in microseconds, of one decision against 1,000 command rules.
//!
//! The argument, if any, is the shell text to judge. Half of the rules name `git`, so the index
//! by program does not make the work vanish.

use std::{
    error::Error, fmt::Write, fs, hint::black_box, os::unix::fs::PermissionsExt, time::Instant,
};

use sandweir_model::{Action, Identity, SandboxRequest, Size};
use sandweir_policy::{Host, Origin, Policy, Request, Source};

const RULES: usize = 1000;
const RUNS: usize = 2001;
const SCRIPT: &str = "git -C src status --short | head -n 20 && timeout 60 cargo test \"$CRATE\"";

fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let mut text = String::from("version = 1\nfiles.roots = [\".\"]\n");
    for n in 0..RULES / 2 {
        for words in [format!("'git', 'verb{n}'"), format!("'tool{n}', '--force'")] {
            writeln!(text, "[[commands]]\nmatch = [{words}]\ndecision = 'deny'")?;
        }
    }
    let path = folder.path().join("policy.toml");
    fs::write(&path, text)?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
    let policy = Policy::load(&Source::File(path), None)?;

    let script = std::env::args().nth(1).unwrap_or_else(|| SCRIPT.into());
    let request = Request {
        identity: &Identity::local(1000),
        sandbox: &SandboxRequest {
            workspace: Some(folder.path().canonicalize()?),
            ..SandboxRequest::default()
        },
        action: &Action::exec(vec!["sh".into(), "-c".into(), script.into()]),
        origin: Origin::Operator,
        host: &Host {
            memory: Size::mib(8192),
            cores: 8,
            on_terminal: false,
        },
    };
    let time = |_| {
        let start = Instant::now();
        black_box(policy.decide(black_box(&request)));
        start.elapsed()
    };
    let mut times: Vec<_> = (0..RUNS).map(time).collect();
    let (_, median, _) = times.select_nth_unstable(RUNS / 2);
    println!("{:.1}", median.as_secs_f64() * 1e6);
    Ok(())
}
