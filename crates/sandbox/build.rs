//! Builds the guest as a small static program, for the sandbox crate to embed.
//!
//! Stable Cargo cannot depend on another crate's binary, so this runs a second Cargo.

use std::{env, error::Error, path::PathBuf, process::Command};

fn main() -> Result<(), Box<dyn Error>> {
    let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("../..");
    let target = env::var("TARGET")?;
    // Its own folder, because the outer Cargo holds the lock on the usual one.
    let folder = PathBuf::from(env::var("OUT_DIR")?).join("guest");
    for input in ["crates/guest", "crates/jail", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }
    let status = Command::new(env::var("CARGO")?)
        .args([
            "build",
            "--package",
            "sandweir-guest",
            "--example",
            "sandweir-guest",
        ])
        .args(["--profile", "guest", "--target", &target, "--target-dir"])
        .arg(&folder)
        .current_dir(&root)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        // Under `cargo clippy` this names the linter.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err("cannot build the guest; it needs the static C library (libc.a)".into());
    }
    let guest = folder.join(target).join("guest/examples/sandweir-guest");
    println!("cargo::rustc-env=SANDWEIR_GUEST={}", guest.display());
    Ok(())
}
