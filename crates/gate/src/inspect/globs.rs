//! The policy's path patterns. They match the full host path in any letter case, with everything
//! below it. One that does not start with `/` matches at any depth.

use std::{io, path::Path};

use globset::{GlobBuilder, GlobSet};
use sandweir_model::shown;

pub(super) struct Globs<'a> {
    set: Option<GlobSet>,
    /// For each glob in the set: its pattern, and whether it matches only a folder on the way.
    sources: Vec<(&'a str, bool)>,
}

impl<'a> Globs<'a> {
    pub(super) fn new(patterns: &'a [String]) -> io::Result<Self> {
        let (mut globs, mut sources) = (Vec::new(), Vec::new());
        for pattern in patterns {
            let build = |text: &str| {
                let mut builder = GlobBuilder::new(text);
                builder.literal_separator(true).case_insensitive(true);
                builder.build()
            };
            let mut text = String::from(if pattern.starts_with('/') { "" } else { "**" });
            for name in pattern.split('/').filter(|it| !["", "."].contains(it)) {
                // A slash between braces leaves a start that is no glob.
                if text.contains(|c| !"*/".contains(c))
                    && let Ok(start) = build(&text)
                {
                    globs.push(start);
                    sources.push((pattern.as_str(), true));
                }
                text.extend(["/", name]);
            }
            for text in [format!("{text}/**"), text] {
                globs.push(build(&text).map_err(|error| {
                    let (pattern, why) = (shown(pattern), error.kind());
                    io::Error::other(format!("the policy's \"{pattern}\" is not a glob: {why}"))
                })?);
                sources.push((pattern.as_str(), false));
            }
        }
        let set = (!globs.is_empty()).then(|| GlobSet::new(globs));
        let set = set.transpose().map_err(io::Error::other)?;
        Ok(Self { set, sources })
    }

    /// The first pattern that matches `top/path`. What `diverts` takes a folder's place, and so
    /// decides what lies at every path below it.
    pub(super) fn find(&self, top: &Path, path: &Path, diverts: bool) -> Option<&'a str> {
        let matches = self.set.as_ref()?.matches(top.join(path));
        let mut sources = matches.iter().filter_map(|&at| self.sources.get(at));
        let found = sources.find(|(_, on_the_way)| diverts || !on_the_way);
        found.map(|&(pattern, _)| pattern)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_what_lies_below_it_and_links_on_the_way_to_it() {
        let patterns = ["deploy/prod/**", "*.tf", "/top/keys"].map(String::from);
        let globs = Globs::new(&patterns).unwrap();
        let find = |path: &str, diverts| globs.find("/top".as_ref(), path.as_ref(), diverts);
        assert_eq!(find("a/Deploy/PROD/b/c", false), Some("deploy/prod/**"));
        assert_eq!(find("a/main.tf", false), Some("*.tf"));
        assert_eq!(find("keys/a", false), Some("/top/keys"));
        assert_eq!(find("deploy", true), Some("deploy/prod/**"));
        assert_eq!(find("deploy", false), None);
        assert_eq!(find("a/keys", true), None);
    }
}
