//! `run`.

mod closing;
mod console;
mod prompt;
mod report_file;
mod request;
mod result;

use std::path::PathBuf;

use clap::Args;
use sandweir_engine::{Error, Result, Settings};
use sandweir_model::exit;

pub use self::request::Request;
use self::{console::Console, report_file::ReportFile};
use crate::output::{Output, json, say, say_raw};

#[derive(Debug, Args)]
#[command(
    override_usage = "sandweir run [OPTIONS] -- CMD...\n       sandweir run [OPTIONS] --proposal FILE"
)]
pub struct Flags {
    #[command(flatten)]
    request: Request,
    /// Write the report, as JSON, whatever the outcome
    #[arg(long, value_name = "FILE", help_heading = "Records")]
    report: Option<PathBuf>,
    /// If an approval is needed, wait until it is decided
    #[arg(long)]
    wait: bool,
}

pub fn run(settings: &Settings, out: Output, flags: Flags) -> Result<u8> {
    let is_proposal = flags.request.proposal.is_some();
    if out.json && !is_proposal {
        let why = "run passes the command's own output through; for JSON, use --report FILE or: sandweir show last --json";
        return Err(Error::Request(why.into()));
    }
    let report_file = flags.report.as_deref().map(ReportFile::open).transpose()?;
    let (mut submission, unreadable) = flags.request.submission()?;
    submission.report_file = report_file.as_ref().and_then(ReportFile::real_path);
    let carried_input =
        is_proposal.then(|| submission.proposal.action.stdin.clone().unwrap_or_default());
    let mut console = Console::new(carried_input, flags.wait);
    let finished = sandweir_engine::run(settings, submission, unreadable, &mut console)?;
    let ending = console.finish();

    let report = &finished.report;
    let written = report_file.map_or(Ok(()), |file| file.write(&json(report)?));
    let lines = closing::lines(report, out.quiet);
    if ending.is_mid_line && !lines.is_empty() {
        say_raw(b"\n");
    }
    lines.iter().for_each(|line| say(line));
    if is_proposal {
        out.text(json(&result::ActionResult::new(
            &finished,
            &ending.captured,
        ))?)?;
    }
    written?;
    Ok(report.exit_code.unwrap_or(exit::FAILED))
}
