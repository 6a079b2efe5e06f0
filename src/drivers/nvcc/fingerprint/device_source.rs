//! This file reads the C that cicc's front end writes for the device code, `.cudafe1.gpu`.
//!
//! That C begins with declarations, among them types and functions that only the host uses. The
//! bodies of the device functions follow. Without its line markers, it reads like this:
//!
//! ```text
//! struct Pair {
//! int value;};
//! ___device__(extern  __no_sc__) int printf(const char *, ...);
//! __global__ __var_used__ void _Z1kPi(
//! int *p){
//! (*p) = 1;
//! }
//! ```

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;

use bstr::{BString, ByteSlice, ByteVec};

use crate::cpp::lexer::{self, Line, Tokens, is_word};

const TAGS: &[&[u8]] = &[b"struct", b"union", b"enum"];
/// These words stand in many declarations, and are not what those declare.
const KEYWORDS: &str = "typedef struct union enum void char short int long float double signed \
    unsigned const volatile __restrict__ __attribute__ ___device__";

pub struct DeviceSource<'a> {
    declarations: Vec<Line<'a>>,
    pub bodies: Vec<Line<'a>>,
}

/// Stretches of lines in each file. They are sorted both by their starts and by their ends.
pub struct Spans<'a>(HashMap<&'a [u8], Vec<RangeInclusive<u64>>>);

impl<'a> Spans<'a> {
    fn new(mut by_file: HashMap<&'a [u8], Vec<RangeInclusive<u64>>>) -> Self {
        for spans in by_file.values_mut() {
            spans.sort_by_key(|span| *span.start());
            // A span that ends no later than the one before it lies inside that one.
            spans.dedup_by(|span, before| span.end() <= before.end());
        }
        Self(by_file)
    }

    pub fn contain(&self, file: &[u8], line: u64) -> bool {
        let spans = self.0.get(file).map_or(&[][..], Vec::as_slice);
        let first_to_reach_it = spans.partition_point(|span| *span.end() < line);
        spans
            .get(first_to_reach_it)
            .is_some_and(|span| span.contains(&line))
    }
}

impl<'a> DeviceSource<'a> {
    pub fn parse(source: &'a [u8]) -> Self {
        let mut declarations: Vec<Line> = lexer::code_lines(source).collect();
        let first_body = declarations
            .iter()
            .position(|line| line.text.contains_str("){"));
        let before_body = &declarations[..first_body.unwrap_or(declarations.len())];
        let last_end = before_body.iter().rposition(ends_in_semicolon);
        let bodies = declarations.split_off(last_end.map_or(0, |last| last + 1));
        Self {
            declarations,
            bodies,
        }
    }

    /// The stretches of each file that the functions come from. They hold lines that the C does not
    /// mark, since the front end puts a whole condition on the line of its `if`.
    pub fn spans(&self) -> Spans<'a> {
        let mut spans: HashMap<_, Vec<_>> = HashMap::new();
        let mut function: BTreeMap<&[u8], (u64, u64)> = BTreeMap::new();
        let mut open_braces = 0;
        for line in &self.bodies {
            let is_outside_body = open_braces == 0 && !line.text.contains(&b'{');
            if is_outside_body && (ends_in_semicolon(line) || line.text.starts_with(b"#")) {
                // The front end has made this line up.
                continue;
            }
            let (first, last) = function.entry(line.position.file).or_insert((u64::MAX, 0));
            (*first, *last) = (
                line.position.line.min(*first),
                line.position.line.max(*last),
            );
            open_braces = braces_open_after(line, open_braces);
            if open_braces == 0 && !is_outside_body {
                for (file, (first, last)) in std::mem::take(&mut function) {
                    spans.entry(file).or_default().push(first..=last);
                }
            }
        }
        for (file, (first, last)) in function {
            spans.entry(file).or_default().push(first..=last);
        }
        Spans::new(spans)
    }

    /// Returns all that the device code is made from: the variables, the bodies, and the types and
    /// functions that those name. It is free of what an edit of other code would change.
    pub fn used_code(&self) -> Vec<u8> {
        let declarations = split_declarations(&self.declarations);
        let bodies = bstr::concat(self.bodies.iter().map(|line| line.text));
        let mut by_name: HashMap<&[u8], Vec<usize>> = HashMap::new();
        let mut is_used = vec![false; declarations.len()];
        let mut unread: Vec<&[u8]> = vec![&bodies];
        let mut aliases = HashSet::new();
        for (index, declaration) in declarations.iter().enumerate() {
            let names = declared_names(declaration, &mut aliases);
            if names.is_empty() {
                is_used[index] = true;
                unread.push(declaration);
            }
            for name in names {
                by_name.entry(name).or_default().push(index);
            }
        }
        let mut named: HashSet<&[u8]> = HashSet::new();
        while let Some(text) = unread.pop() {
            let body_of_enum = text.find_byte(b'{').filter(|_| text.starts_with(b"enum "));
            for word in Tokens::new(&text[..body_of_enum.unwrap_or(text.len())]) {
                if !named.insert(word) {
                    continue;
                }
                for index in by_name.remove(word).unwrap_or_default() {
                    if !is_used[index] {
                        is_used[index] = true;
                        unread.push(&declarations[index]);
                    }
                }
            }
        }

        let mut code = Vec::new();
        for (declaration, _) in declarations.iter().zip(is_used).filter(|(_, used)| *used) {
            let outline = outline_of_enum(declaration, &named);
            code.push_str(outline.as_ref().unwrap_or(declaration));
        }
        code.push_str(&bodies);
        with_steady_names(&code)
    }
}

fn ends_in_semicolon(line: &Line) -> bool {
    line.text.trim_ascii_end().ends_with(b";")
}

fn braces_open_after(line: &Line, open_before: usize) -> usize {
    Tokens::new(line.text).fold(open_before, |open, token| match token {
        b"{" => open + 1,
        b"}" => open.saturating_sub(1),
        _ => open,
    })
}

/// Joins the lines of each type's definition. Any other line stands alone.
fn split_declarations(lines: &[Line]) -> Vec<BString> {
    let mut declarations: Vec<BString> = Vec::new();
    let mut open_braces = 0;
    for line in lines {
        let first = Tokens::new(line.text).next().unwrap_or_default();
        match declarations.last_mut() {
            Some(last) if open_braces > 0 => last.push_str(line.text),
            _ => declarations.push(line.text.into()),
        }
        if open_braces > 0 || TAGS.contains(&first) {
            open_braces = braces_open_after(line, open_braces);
        }
    }
    declarations
}

/// The names by which code can use a type or a function's prototype. There may be too many. There
/// are none for any other declaration, or for one in an unknown form, and those always count as used.
fn declared_names<'a>(declaration: &'a [u8], aliases: &mut HashSet<&'a [u8]>) -> Vec<&'a [u8]> {
    let tokens: Vec<&[u8]> = Tokens::new(declaration).collect();
    let is_name =
        |token: &[u8]| is_word(token) && !KEYWORDS.split(' ').any(|word| word.as_bytes() == token);
    let pairs = tokens.windows(2);
    match tokens[..] {
        [.., last] if last != b";" => Vec::new(),
        [b"enum", _, b"{", ..] => tokens.into_iter().filter(|token| is_name(token)).collect(),
        [b"struct" | b"union", tag, b"{" | b";", ..] => vec![tag],
        [b"typedef", ..] => pairs
            .filter(|pair| !TAGS.contains(&pair[0]) && is_name(pair[1]))
            .map(|pair| pair[1])
            .filter(|name| aliases.insert(name))
            .collect(),
        _ if declaration.contains_str("___device__(extern") && !tokens.contains(&&b"="[..]) => {
            pairs
                .filter(|pair| is_name(pair[0]) && pair[1] == b"(")
                .map(|pair| pair[0])
                .collect()
        }
        _ => Vec::new(),
    }
}

/// The front end writes an enumerator's value wherever it is used. So all that an enum itself adds
/// is its size and sign, which follow from its attributes and from the bits that its values need.
/// `None` if this is no enum, or if the code names one of its enumerators after all.
fn outline_of_enum(declaration: &[u8], named: &HashSet<&[u8]>) -> Option<BString> {
    let (heading, rest) = declaration.split_once_str("{")?;
    let (enumerators, attributes) = rest.split_once_str("}")?;
    let tag = heading.strip_prefix(b"enum ")?;
    let (mut value, mut lowest, mut highest) = (-1_i128, 0, 0);
    for enumerator in enumerators.split_str(",") {
        let (name, given) = enumerator.split_once_str("=").unwrap_or((enumerator, b""));
        let digits = given.trim_with(|sign| " \n()UL".contains(sign));
        value = match digits {
            b"" => value + 1,
            _ => digits.to_str().ok()?.parse::<i64>().ok()?.into(),
        };
        if named.contains(name.trim_ascii()) {
            return None;
        }
        (lowest, highest) = (value.min(lowest), value.max(highest));
    }
    // An enum needs another integer type, or another sign, each time that it passes one of these.
    let limits = [0, 1 << 7, 1 << 8, 1 << 15, 1 << 16, 1 << 31, 1 << 32];
    let passed = |bound: i128| limits.iter().filter(|&&limit| bound >= limit).count() as u8;
    let range = [passed(-lowest - 1), passed(highest)];
    Some([tag, &range, attributes].concat().into())
}

/// The front end names local variables after their physical position, and temporaries after a
/// counter. Those move when other code is edited, so they are numbered by their first use instead.
fn with_steady_names(code: &[u8]) -> Vec<u8> {
    let mut steady = Vec::with_capacity(code.len());
    let mut numbers: HashMap<&[u8], usize> = HashMap::new();
    // A literal is one token, so a name inside it stays as it is.
    for token in Tokens::new(code) {
        let (made_up, rest) = token.split_at(made_up_length(token));
        if !made_up.is_empty() {
            let next = numbers.len();
            steady.push(0);
            steady.push_str(numbers.entry(made_up).or_insert(next).to_le_bytes());
        }
        steady.push_str(rest);
        // The spaces between signs are kept, since `+ +` is not `++`.
        let end = token.as_ptr().addr() - code.as_ptr().addr() + token.len();
        steady.extend(code.get(end).filter(|byte| byte.is_ascii_whitespace()));
    }
    steady
}

/// The length of `__cuda_local_var_LINE_COLUMN` or `__TNUMBER` at the start of a word, or zero.
fn made_up_length(word: &[u8]) -> usize {
    if let Some(rest) = word.strip_prefix(b"__cuda_local_var_") {
        let position = rest
            .iter()
            .take_while(|byte| byte.is_ascii_digit() || **byte == b'_');
        return word.len() - rest.len() + position.count();
    }
    let number = word.strip_prefix(b"__T").unwrap_or_default();
    let is_temporary = !number.is_empty() && number.iter().all(u8::is_ascii_digit);
    if is_temporary { word.len() } else { 0 }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SOURCE: &str = "# 1 \"a.cu\"
enum Op {\nADD,\nSUB = (-3)};
struct Host;
typedef int count;
typedef void (*callback)(struct Host *, count);
struct Host {\nchar unused;};
struct Inner {\ncount limit;\nenum Op op;};
struct Outer {\nstruct Inner inner;};
___device__(extern  __no_sc__) int printf(const char *, ...);
___device__(extern  __no_sc__) __attribute__((pure)) int called(void);
static __device__ const int table[2] = {0,5};
__global__ void k(\nstruct Outer outer){
int __cuda_local_var_7_3_non_const_i = __T5 + +__T6 + called(); puts(\"__T1\");}
";

    fn matters(old: &str, new: &str) -> bool {
        assert!(SOURCE.contains(old));
        let used = |source: &str| DeviceSource::parse(source.as_bytes()).used_code();
        used(SOURCE) != used(&SOURCE.replace(old, new))
    }

    #[test]
    fn what_only_the_host_uses_does_not_matter() {
        for (old, new) in [
            ("char unused", "long unused"),
            ("(*callback)", "(*other)"),
            ("printf", "vprintf"),
            ("ADD,", "ADD,\nMUL,"),
            ("struct Host;", "# 90\nstruct Host;"),
            ("var_7_3", "var_90_1"),
            ("__T5", "__T8"),
        ] {
            assert!(!matters(old, new), "{new}");
        }
    }

    #[test]
    fn all_that_a_body_can_reach_matters() {
        for (old, new) in [
            ("int count", "long count"),
            ("count limit", "char before;\ncount limit"),
            ("(-3)", "3"),
            ("ADD,", "ADD = 200,"),
            ("(pure)", "(const)"),
            ("{0,5}", "{0,6}"),
            ("__global__", "__global__ __maxnreg__(1)"),
            ("__T5", "__T6"),
            ("+ +", "++"),
            ("non_const_i", "non_const_j"),
            ("__T1", "__T2"),
        ] {
            assert!(matters(old, new), "{new}");
        }
    }

    #[test]
    fn a_span_reaches_from_a_functions_heading_to_its_end() {
        let source =
            "# 3 \"a.cu\"\nvoid f(\nint n){\n# 9\n}\n__asm__(\".align 2\");\n# 20\nvoid g(){}\n";
        let spans = DeviceSource::parse(source.as_bytes()).spans();
        assert_eq!(spans.0[&b"a.cu"[..]], [3..=9, 20..=20]);
    }

    #[test]
    fn each_line_is_looked_up_among_many_functions() {
        let function = |index| format!("# {} \"a.cu\"\nvoid f(){{}}\n", 2 * index);
        let source: String = (0..50_000).rev().map(function).collect();
        let spans = DeviceSource::parse(source.as_bytes()).spans();
        let used = (0..200_000).filter(|&line| spans.contain(b"a.cu", line));
        assert!(used.eq((0..100_000).step_by(2)));
    }

    #[test]
    fn a_declaration_may_have_many_names_that_are_all_used() {
        let names: Vec<_> = (0..20_000).map(|number| format!("t{number}")).collect();
        let names = names.join(",");
        let source = format!("typedef int {names};\nvoid f(){{{names};}}\n");
        assert!(DeviceSource::parse(source.as_bytes()).used_code() == source.as_bytes());
    }

    proptest! {
        #[test]
        fn a_variable_always_matters(
            before in prop::collection::vec("struct A \\{|enum E \\{|typedef int t;|\\};|a = 1,|f\\(\\)\\{", 0..6),
        ) {
            // The types are closed, as the front end's are.
            let before = format!("{}\n{}\n", before.join("\n"), "};".repeat(6));
            let used = |value: u8| {
                let source = format!("{before}int variable = {value};\n");
                DeviceSource::parse(source.as_bytes()).used_code()
            };
            prop_assert_ne!(used(1), used(2));
        }

        #[test]
        fn spans_contain_a_line_if_any_of_them_does(
            ranges in prop::collection::vec((0..12_u64, 0..6_u64), 0..6),
            line in 0..18_u64,
        ) {
            let ranges: Vec<_> = ranges.iter().map(|&(start, more)| start..=start + more).collect();
            let expected = ranges.iter().any(|range| range.contains(&line));
            let spans = Spans::new([(&b"a"[..], ranges)].into());
            prop_assert_eq!(spans.contain(b"a", line), expected);
        }
    }
}
