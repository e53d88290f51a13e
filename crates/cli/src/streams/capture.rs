//! Keeps the head and the tail of a stream as plain text, for an agent to read.

use std::collections::VecDeque;

use super::escapes::Filter;

/// Of each end.
const KEPT_BYTES: usize = 512 * 1024;

pub struct Capture {
    filter: Filter,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    omitted: usize,
}

impl Default for Capture {
    fn default() -> Self {
        Self {
            filter: Filter::text_only(),
            head: Vec::new(),
            tail: VecDeque::new(),
            omitted: 0,
        }
    }
}

impl Capture {
    pub(super) fn add(&mut self, bytes: &[u8]) {
        let text = self.filter.pass(bytes).bytes;
        let room = if self.tail.is_empty() {
            KEPT_BYTES.saturating_sub(self.head.len())
        } else {
            0
        };
        // The filter gives whole characters, and no cut is made inside one.
        let starts_character = |byte: &u8| !(0x80..0xc0).contains(byte);
        let cut = (room..text.len()).find(|at| text.get(*at).is_some_and(starts_character));
        let (head, tail) = text.split_at(cut.unwrap_or(text.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(KEPT_BYTES);
        let excess = excess
            + self
                .tail
                .iter()
                .skip(excess)
                .position(starts_character)
                .unwrap_or(0);
        self.tail.drain(..excess);
        self.omitted += excess;
    }

    pub fn is_cut(&self) -> bool {
        self.omitted > 0
    }

    pub fn text(&self) -> String {
        let mark = self
            .is_cut()
            .then(|| format!("\n[sandweir: {} bytes left out]\n", self.omitted));
        let (first, second) = self.tail.as_slices();
        String::from_utf8_lossy(
            &[
                &self.head,
                mark.unwrap_or_default().as_bytes(),
                first,
                second,
            ]
            .concat(),
        )
        .into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_stream_keeps_both_ends_in_whole_characters() {
        let mut capture = Capture::default();
        let text = format!("\x1b[31mstart{}end\n", "日".repeat(KEPT_BYTES));
        text.as_bytes()
            .chunks(1000)
            .for_each(|chunk| capture.add(chunk));
        let kept = capture.text();
        assert!(capture.is_cut() && kept.starts_with("start日") && kept.ends_with("日end\n"));
        assert!(kept.contains("bytes left out") && !kept.contains('\u{fffd}'));
        assert!(kept.len() < 2 * KEPT_BYTES + 100);
    }
}
