//! `kill`.

use clap::Args;
use sandweir_engine::{Result, Settings};
use sandweir_model::{SandboxId, shown};
use sandweir_store::{StateFolder, Store};

use crate::{arguments::label, output::Output, reports::current_folder};

#[derive(Debug, Args)]
#[group(required = true, multiple = false)]
pub struct Targets {
    id: Option<String>,
    /// Every running sandbox
    #[arg(long)]
    all: bool,
    /// Every running sandbox with this label
    #[arg(long, value_name = "K=V", value_parser = label)]
    label: Vec<(String, String)>,
}

pub fn kill(settings: &Settings, out: Output, targets: &Targets) -> Result<()> {
    let state = StateFolder::open(&settings.state_dir()?)?;
    let mut ids = state.leases()?;
    // The database is read only where the lock files cannot tell which sandboxes are meant.
    if let Some(given) = &targets.id {
        let id = match given.parse::<SandboxId>() {
            Ok(id) if ids.contains(&id) => id,
            _ => Store::open(state.clone())?.find(given, &current_folder()?)?,
        };
        ids.retain(|running| *running == id);
        if ids.is_empty() {
            out.note(&format!("{} has already ended", shown(given)));
        }
    } else if !targets.all {
        let store = Store::open(state.clone())?;
        ids.retain(|id| {
            let labels = store
                .summary(*id)
                .map(|(report, _)| report.labels)
                .unwrap_or_default();
            targets
                .label
                .iter()
                .all(|(key, value)| labels.get(key) == Some(value))
        });
    }
    // One that cannot be killed must not spare the others.
    let results: Vec<_> = ids
        .iter()
        .map(|id| sandweir_engine::kill(&state, *id).map(|()| *id))
        .collect();
    let killed: Vec<_> = results.iter().flatten().copied().collect();
    out.data(&killed, || {
        killed
            .iter()
            .map(|id| format!("killed {id}"))
            .collect::<Vec<_>>()
            .join("\n")
    })?;
    sandweir_engine::record_kills(&out.open_store(settings)?, &killed)?;
    results.into_iter().try_for_each(|result| result.map(drop))
}
