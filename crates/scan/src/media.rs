//! What the first bytes of some content say that it is.

pub(crate) const UNKNOWN: &str = "application/octet-stream";
const ELF: &str = "application/x-executable";
const JUDGED_BYTES: usize = 8192;

/// Many signatures are a few letters, which prose can start with too. Text can be only these.
const TEXT_TYPES: &[&str] = &[
    "application/pdf",
    "application/rtf",
    "application/postscript",
];

const NOT_READ: &[&str] = &[
    "7z", "ar", "bz2", "bz3", "cab", "cpio", "deb", "lz", "lz4", "rar", "rpm", "xz", "Z", "zst",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Media {
    pub name: &'static str,
    pub form: Form,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Text,
    Utf16 {
        big_endian: bool,
    },
    Zip,
    Tar,
    Gzip,
    /// An archive of a format that is only recognized.
    NotRead(&'static str),
    Other,
}

impl Media {
    pub fn of(head: &[u8]) -> Self {
        let head = head.get(..JUDGED_BYTES).unwrap_or(head);
        let or = |name| infer::get(head).map_or(name, |known| known.mime_type());
        let (name, form) = match head {
            // A tar starts with a name, which can spell any signature.
            _ if is_tar(head) => ("application/x-tar", Form::Tar),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] | [b'P', b'K', 7, 8, ..] => {
                (or("application/zip"), Form::Zip)
            }
            [0x1f, 0x8b, 8, ..] => ("application/gzip", Form::Gzip),
            [0x7f, b'E', b'L', b'F', ..] => (ELF, Form::Other),
            _ if is_text(head) => {
                let is_textual =
                    |name: &&str| name.starts_with("text/") || TEXT_TYPES.contains(name);
                let name = Some(or("text/plain")).filter(is_textual);
                (name.unwrap_or("text/plain"), Form::Text)
            }
            _ => match (utf16(head), infer::get(head)) {
                (Some(form), _) => ("text/plain", form),
                // Two bytes are all that marks a COFF object, and plain data often has them.
                (_, Some(known)) if known.extension() == "obj" => (UNKNOWN, Form::Other),
                (_, Some(known)) if known.extension() == "tar" => (known.mime_type(), Form::Tar),
                (_, Some(known)) if NOT_READ.contains(&known.extension()) => {
                    (known.mime_type(), Form::NotRead(known.extension()))
                }
                (_, known) => (known.map_or(UNKNOWN, |k| k.mime_type()), Form::Other),
            },
        };
        Self { name, form }
    }

    pub fn is_text(self) -> bool {
        matches!(self.form, Form::Text | Form::Utf16 { .. })
    }
}

/// The format of native code that starts with these bytes, whatever else they may also be.
pub(crate) fn executable(head: &[u8]) -> Option<&'static str> {
    if head.starts_with(b"\x7fELF") {
        Some("ELF")
    } else if infer::app::is_mach(head) {
        Some("Mach-O")
    } else {
        is_portable_executable(head).then_some("PE")
    }
}

fn is_portable_executable(head: &[u8]) -> bool {
    let Some(offset) = head.get(60..).and_then(|rest| rest.first_chunk()) else {
        return false;
    };
    let header = head.get(u32::from_le_bytes(*offset) as usize..);
    head.starts_with(b"MZ")
        && match header.and_then(|rest| rest.first_chunk()) {
            Some(signature) => signature == b"PE\0\0",
            None => !is_text(head) && !is_tar(head),
        }
}

/// In any encoding that keeps ASCII as it is.
fn is_text(head: &[u8]) -> bool {
    let controls = head
        .iter()
        .filter(|b| matches!(b, 1..=6 | 14..=26 | 28..=31));
    memchr::memchr(0, head).is_none() && controls.count() <= 1 + head.len() / 32
}

fn utf16(head: &[u8]) -> Option<Form> {
    let (units, _) = head.as_chunks::<2>();
    let is_plain = |byte: u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let mostly = |test: &dyn Fn(&[u8; 2]) -> bool| {
        units.len() >= 4 && units.iter().filter(|unit| test(unit)).count() * 10 >= units.len() * 8
    };
    let big_endian = match head {
        [0xff, 0xfe, ..] => false,
        [0xfe, 0xff, ..] => true,
        _ if units.contains(&[0, 0]) => return None,
        _ if mostly(&|[low, high]| *high == 0 && is_plain(*low)) => false,
        _ if mostly(&|[high, low]| *high == 0 && is_plain(*low)) => true,
        _ => return None,
    };
    Some(Form::Utf16 { big_endian })
}

/// By the header's checksum, since the oldest tars have no signature.
fn is_tar(head: &[u8]) -> bool {
    let Some(block) = head.first_chunk::<512>() else {
        return false;
    };
    let Some(field) = block.get(148..156) else {
        return false;
    };
    let digits = str::from_utf8(field).unwrap_or_default();
    let sum = |bytes: &[u8]| bytes.iter().map(|byte| u32::from(*byte)).sum::<u32>();
    u32::from_str_radix(digits.trim_matches([' ', '\0']), 8)
        .is_ok_and(|stated| stated == sum(block) - sum(field) + sum(&[b' '; 8]))
}
