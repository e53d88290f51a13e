//! The AppArmor profile that lets one binary use user namespaces.

use std::{os::unix::ffi::OsStrExt, path::Path};

use sandweir_model::Digest;

use super::check::Command;

const PROFILE: &str = include_str!("../../../../packaging/sandweir.apparmor");
const PACKAGED: &str = r#"sandweir "/usr/bin/sandweir""#;

/// Each path gets a profile of its own, so that a second copy does not displace the first.
pub fn installation(binary: &Path) -> [Command; 2] {
    let path = binary.as_os_str().as_bytes();
    let digest = Digest::of(path).to_string();
    let tag = digest.get(digest.len() - 8..).unwrap_or_default();
    let head = format!("sandweir-{tag} \"{}\"", literal(path));
    let file = format!("/etc/apparmor.d/sandweir-{tag}");
    [
        Command::write(&file, PROFILE.replace(PACKAGED, &head)),
        Command::new(["apparmor_parser", "--replace", &file]),
    ]
}

/// AppArmor reads a path as a pattern with variables. An octal escape is always the byte itself.
fn literal(path: &[u8]) -> String {
    let spelled = |byte: &u8| match byte.is_ascii_alphanumeric() || b"/._-".contains(byte) {
        true => char::from(*byte).to_string(),
        false => format!("\\{byte:03o}"),
    };
    path.iter().map(spelled).collect()
}
