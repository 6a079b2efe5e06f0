//! This file finds the *borders* of a preprocessed text, where it goes on in another file. Those are the
//! places at which the texts of two sources can part, so a parse is worth keeping at one of them.

use std::ops::Range;

use super::markers;
use crate::base::digest::Digest;

#[derive(Clone, Copy)]
pub struct Border {
    pub offset: usize,
    /// A digest of the command and of the text up to here.
    pub name: Digest,
}

/// Where the files of a text begin and end.
pub struct Outline {
    /// The offset of each line marker that names another file than the one before it.
    borders: Vec<usize>,
    /// The stretches that come from the source itself. A first line that only names it is none.
    own_code: Vec<Range<usize>>,
    length: usize,
}

impl Outline {
    /// `source` is the source's name as the markers spell it.
    pub fn of(text: &[u8], source: &[u8]) -> Self {
        let mut outline = Self {
            borders: Vec::new(),
            own_code: Vec::new(),
            length: text.len(),
        };
        let mut current = markers::source_name(text);
        let second_line = memchr::memchr(b'\n', text).map_or(0, |newline| newline + 1);
        if markers::at(text, second_line).is_none_or(|second| second.name == current) {
            outline.own_code.push(0..text.len());
        }
        for marker in markers::all(text) {
            if marker.name == current {
                continue;
            }
            let before = &text[..marker.name_at.start];
            let start = memchr::memrchr(b'\n', before).map_or(0, |newline| newline + 1);
            if let Some(own) = outline.own_code.last_mut().filter(|_| current == source) {
                own.end = start;
            }
            if marker.name == source {
                outline.own_code.push(start..text.len());
            }
            outline.borders.push(start);
            current = marker.name;
        }
        outline
    }

    /// The first border after which no more than `slack` bytes come from headers. Small headers at the
    /// end tend to be the source's own, and are the ones that people edit.
    pub fn end_of_headers(&self, slack: usize) -> usize {
        let headers_after = |border: usize| {
            let later = self.own_code.iter().filter(|own| own.start >= border);
            self.length - border - later.map(Range::len).sum::<usize>()
        };
        let index = self
            .borders
            .partition_point(|&it| headers_after(it) > slack);
        let border = self.borders.get(index).or(self.borders.last());
        border.copied().unwrap_or(0)
    }

    /// No other source's text can be the same after this offset.
    pub fn start_of_own_code(&self) -> usize {
        self.own_code.first().map_or(self.length, |own| own.start)
    }

    /// The borders up to the offset `last`. `command` names all else that the parser is given.
    pub fn named_borders(&self, text: &[u8], command: Digest, last: usize) -> Vec<Border> {
        let mut named = Vec::new();
        let mut previous = Border {
            offset: 0,
            name: command,
        };
        for &offset in self.borders.iter().take_while(|&&offset| offset <= last) {
            let name = Digest::of_parts([&previous.name.0, &text[previous.offset..offset]]);
            previous = Border { offset, name };
            named.push(previous);
        }
        named
    }
}

#[cfg(test)]
mod tests {
    use bstr::ByteSlice;
    use proptest::prelude::*;

    use super::*;

    const TEXT: &str = "# 1 \"a.cu\"\n# 1 \"large.h\"\nint a, b, c, d, e, f, g, h, i, j, k;\n\
        # 1 \"own.h\"\nint l;\n# 3 \"a.cu\"\nint m, n, o, p, q, r, s, t, u, v, w, x, y, z;\n";

    fn borders_of(text: &str) -> Vec<Border> {
        Outline::of(text.as_bytes(), b"a.cu").named_borders(
            text.as_bytes(),
            Digest::default(),
            usize::MAX,
        )
    }

    #[test]
    fn the_headers_end_before_the_small_ones_however_long_the_source_is() {
        let outline = Outline::of(TEXT.as_bytes(), b"a.cu");
        assert_eq!(Some(outline.end_of_headers(25)), TEXT.find("# 1 \"own.h"));
        assert_eq!(Some(outline.end_of_headers(0)), TEXT.find("# 3"));
        assert_eq!(Some(outline.start_of_own_code()), TEXT.find("# 3"));
    }

    #[test]
    fn a_header_after_the_sources_own_code_counts_too() {
        let text = format!("{TEXT}# 1 \"late.h\"\nint late;\n# 9 \"a.cu\"\n");
        let outline = Outline::of(text.as_bytes(), b"a.cu");
        assert_eq!(Some(outline.end_of_headers(0)), text.find("# 9"));
        assert_eq!(Some(outline.start_of_own_code()), text.find("# 3"));
    }

    proptest! {
        #[test]
        fn two_borders_have_one_name_only_after_the_same_bytes(
            texts in prop::array::uniform2("(# 1 \"[abc]\"\n|[xy];\n|\n){0,10}"),
        ) {
            for first in borders_of(&texts[0]) {
                let before = texts[0].as_bytes()[..first.offset].as_bstr();
                for second in borders_of(&texts[1]) {
                    let is_same = before == &texts[1][..second.offset];
                    prop_assert_eq!(first.name == second.name, is_same);
                }
            }
        }
    }
}
