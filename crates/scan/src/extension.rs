//! Whether content contradicts the extension of its name. An unlisted extension promises nothing.

use std::path::Path;

use sandweir_model::{Finding, FindingKind};

use crate::{
    findings::finding,
    media::{Form, Media, UNKNOWN},
};

/// Git LFS leaves this in place of a file of any type.
const LFS_POINTER: &[u8] = b"version https://git-lfs";

pub(crate) fn mismatch(name: &Path, media: Media, head: &[u8]) -> Option<Finding> {
    let extension = name.extension()?.to_str()?.to_ascii_lowercase();
    let is_unknown = media.name == UNKNOWN;
    let is_of = |family| media.name.starts_with(family);
    let (promised, is_kept) = match extension.as_str() {
        // Source files may hold stray NUL bytes, and `.ts` is also a video stream.
        "txt" | "ts" | "js" | "csv" | "tsv" | "xml" | "sql" | "log" => {
            ("text", media.is_text() || is_unknown || is_of("text/"))
        }
        "md" | "rst" | "json" | "yaml" | "yml" | "toml" | "ini" | "html" | "htm" | "css"
        | "svg" | "py" | "rs" | "go" | "c" | "h" | "cc" | "cpp" | "java" | "rb" | "php" | "jsx"
        | "tsx" | "mjs" | "sh" | "bat" | "ps1" => ("text", media.is_text() || is_of("text/")),
        // Programs go by an image's content, so one image format under another's name is common.
        "png" | "jpg" | "jpeg" | "gif" | "webp" | "bmp" | "ico" | "tif" | "tiff" => {
            ("an image", is_of("image/"))
        }
        "mp3" | "mp4" | "m4a" | "mov" | "mkv" | "webm" | "avi" | "wav" | "ogg" | "flac" => (
            "sound or video",
            is_of("audio/") || is_of("video/") || is_unknown,
        ),
        "ttf" | "otf" | "woff" | "woff2" => ("a font", is_of("application/font") || is_unknown),
        "pdf" => ("a PDF document", is_of("application/pdf")),
        "wasm" => ("WebAssembly", is_of("application/wasm")),
        "zip" | "jar" | "war" | "whl" | "apk" | "epub" | "docx" | "xlsx" | "pptx" | "odt"
        | "ods" => {
            // A jar that runs itself starts with a script, and Alpine's packages are gzip.
            let is_variant = matches!(
                (extension.as_str(), media.name),
                ("jar" | "war", "text/x-shellscript") | ("apk", "application/gzip")
            );
            ("a zip archive", media.form == Form::Zip || is_variant)
        }
        "gz" | "tgz" => ("gzip data", media.form == Form::Gzip),
        // An empty tar is all zeros.
        "tar" => {
            let is_empty = head.iter().all(|byte| *byte == 0);
            (
                "a tar archive",
                is_empty || matches!(media.form, Form::Tar | Form::Gzip),
            )
        }
        "xz" | "zst" | "bz2" | "7z" | "rar" => {
            ("an archive", matches!(media.form, Form::NotRead(_)))
        }
        _ => return None,
    };
    let is_stand_in = head.is_empty() || media.is_text() && head.starts_with(LFS_POINTER);
    (!is_kept && !is_stand_in).then(|| {
        let detail = format!(
            "the name ends in .{extension}, for {promised}, but the content is {}",
            media.name
        );
        finding(FindingKind::TypeMismatch, detail)
    })
}
