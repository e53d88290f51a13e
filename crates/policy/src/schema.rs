//! The policy format as a JSON Schema, for editors.

use sandweir_model::{BackendKind, Effect, Layer, Risk, Scratch};
use serde_json::{Map, Value, json};

use crate::format::RiskEffect;

pub fn schema() -> String {
    let mut top = profile_keys();
    top.extend(keys(json!({
        "version": { "const": 1, "description": "The version of the policy format." },
        "name": text("What reports call this policy. Left out: the file's name."),
        "approvals": table(keys(json!({
            "ttl": text("How long an approval lasts. Left out: 15m."),
            "local": flag("Whether the command line may approve. Left out: true."),
        }))),
        "profiles": {
            "type": "object",
            "description": "Each starts from the top level: its keys replace, its rules add.",
            "propertyNames": { "pattern": "^[A-Za-z0-9_-]+$", "not": { "const": "default" } },
            "additionalProperties": table(profile_keys()),
        },
    })));
    let mut schema = keys(table(top));
    schema.extend(keys(json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Sandweir policy",
        "required": ["version"],
    })));
    format!("{:#}", Value::Object(schema))
}

fn profile_keys() -> Map<String, Value> {
    let string = || json!({ "type": "string" });
    let size = |description| limit(string(), description);
    let effect = json!({ "enum": RiskEffect::names() });
    let mut command = keys(table(keys(json!({
        "match": list(string(), "A program's name, then the words that follow it."),
        "decision": { "enum": Effect::NAMES, "description": "Left out: allow." },
        "risk": { "enum": Risk::NAMES, "description": "Takes the decision from [risk]." },
        "reason": text("Shown with the decision."),
    }))));
    command.insert("required".into(), json!(["match"]));
    keys(json!({
        "sandbox": table(keys(json!({
            "min_backend": { "enum": BackendKind::NAMES, "description": "The weakest allowed." },
            "images": list(string(), "The first is the default. Left out: host."),
            "scratch": list(
                json!({ "enum": Scratch::NAMES }),
                "Where writes may be held. The first is the default. Left out: either.",
            ),
            "programs": list(
                json!({ "type": "string", "pattern": "^/" }),
                "What may be executed: * within a name, or a final /**. Left out: anything.",
            ),
            "allow_missing": list(
                json!({ "enum": Layer::NAMES }),
                "The layers that this host may lack.",
            ),
            "env": {
                "type": "object",
                "description": "Variables that are always set, and that no request can change.",
                "additionalProperties": string(),
            },
        }))),
        "limits": table(keys(json!({
            "timeout": limit(string(), "Of one action, such as 10m."),
            "memory": size("Such as 2GiB."),
            "disk": size("Of all that the workload writes, such as 1GiB."),
            "cpus": limit(json!({ "type": ["number", "string"] }), "In cores, such as 0.5."),
            "pids": limit(json!({ "type": ["integer", "string"] }), "Processes and threads."),
            "output": size("Standard output and error together, such as 64MiB."),
        }))),
        "files": table(keys(json!({
            "roots": list(string(), "A workspace or an input must lie under one."),
            "toolchains": list(string(), "Names or folders. They apply without being requested."),
            "hide": list(string(), "Globs of files to leave out of the workspace and inputs."),
            "hide_defaults": flag("Whether .env and the like are hidden too. Left out: true."),
        }))),
        "risk": table(Risk::NAMES.iter().map(|name| ((*name).into(), effect.clone())).collect()),
        "commands": list(command.into(), "Rules on the submitted command. The strictest wins."),
        "export": table(export_keys()),
    }))
}

fn export_keys() -> Map<String, Value> {
    let texts = |description| list(json!({ "type": "string" }), description);
    keys(json!({
        "destinations": texts("An export must go under one. Left out: anywhere."),
        "max_file": text("A larger file is blocked. Left out: 256MiB."),
        "review_over_files": {
            "type": "integer",
            "minimum": 0,
            "description": "Releasing more files than this is blast_radius. Left out: 500.",
        },
        "deny_types": texts("Media types that are blocked, such as image/*."),
        "deny_paths": texts("Globs of host paths that are blocked."),
        "trusted_paths": texts("Globs of more files that the host runs or obeys."),
        "clamd": text("The Unix socket of a ClamAV daemon. Left out: no malware scan."),
        "retain": text("How long frozen content and undo data are kept. Left out: 30d."),
        "max_quarantine": text("Their total size. Left out: 10GiB."),
    }))
}

fn keys(object: Value) -> Map<String, Value> {
    match object {
        Value::Object(keys) => keys,
        _ => Map::new(),
    }
}

fn table(properties: Map<String, Value>) -> Value {
    json!({ "type": "object", "additionalProperties": false, "properties": properties })
}

fn limit(value: Value, description: &str) -> Value {
    let pair = table(keys(json!({ "default": value, "max": value })));
    let description = format!("{description} One value is both the default and the ceiling.");
    json!({ "description": description, "anyOf": [value, pair] })
}

fn list(items: Value, description: &str) -> Value {
    json!({ "type": "array", "description": description, "items": items })
}

fn text(description: &str) -> Value {
    json!({ "type": "string", "description": description })
}

fn flag(description: &str) -> Value {
    json!({ "type": "boolean", "description": description })
}
