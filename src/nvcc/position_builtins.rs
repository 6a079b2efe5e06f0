//! This file finds the files in which code can ask for its own position, with `__builtin_LINE()` or
//! a relative.
//!
//! Such a call gives the place where it stands, unless it is in a default argument or a default
//! member initialiser. It then gives the place of the call that uses the default. So a function with
//! such a default is an *asker* too, and only a file that names an asker can get a position. Where
//! an asker could run without being named, as a constructor or an operator can, the answer is
//! [`Reach::Anywhere`].

use std::collections::{BTreeSet, HashSet};

use bstr::{BString, ByteSlice};
use memchr::memmem;

use super::tokens::{Tokens, is_word};

const PREFIX: &str = "__builtin_";
const BUILTINS: &[&str] = &[
    "__builtin_LINE",
    "__builtin_COLUMN",
    "__builtin_FILE",
    "__builtin_FILE_NAME",
    "__builtin_source_location",
];
/// Parentheses after these words hold no parameters.
const STATEMENTS: &[&str] = &["if", "constexpr", "for", "while", "switch"];
/// Where one of these follows a `}`, a body of the same function is still to come.
const BEFORE_A_BODY: &[&str] = &["{", "&", "|", ">", "and", "or", "catch"];
/// The language calls these by itself, for loops, structured bindings and coroutines.
const CALLED_UNNAMED: &[&str] = &[
    "begin",
    "end",
    "get",
    "await_ready",
    "await_suspend",
    "await_resume",
    "await_transform",
    "initial_suspend",
    "final_suspend",
    "get_return_object",
    "get_return_object_on_allocation_failure",
    "return_value",
    "return_void",
    "yield_value",
    "unhandled_exception",
];

#[derive(PartialEq, Debug)]
pub enum Reach {
    /// Only positions in these files can be asked for. They are named as in the line markers.
    Files(BTreeSet<BString>),
    Anywhere,
}

pub fn reach(text: &[u8]) -> Reach {
    let is_builtin = |at: usize| BUILTINS.iter().any(|name| text[at..].starts_with_str(name));
    if !memmem::find_iter(text, PREFIX).any(is_builtin) {
        return Reach::Files(BTreeSet::new());
    }
    let mut askers = Askers {
        functions: BUILTINS.iter().map(|name| name.as_bytes()).collect(),
        outside_classes: HashSet::new(),
        classes: HashSet::new(),
    };
    // A member can be named before it is declared, so the walk is repeated until it finds no more.
    loop {
        let known = askers.count();
        let Some(files) = walk(text, &mut askers) else {
            return Reach::Anywhere;
        };
        if askers.count() == known {
            return Reach::Files(files.into_iter().map(BString::from).collect());
        }
    }
}

struct Askers<'a> {
    functions: HashSet<&'a [u8], foldhash::fast::RandomState>,
    /// Those of the functions that are no members.
    outside_classes: HashSet<&'a [u8]>,
    /// The classes that have an asker for a constructor. These are common among exceptions.
    classes: HashSet<&'a [u8]>,
}

impl Askers<'_> {
    fn count(&self) -> usize {
        self.functions.len() + self.outside_classes.len() + self.classes.len()
    }
}

/// An open bracket, or the whole text.
#[derive(Default)]
struct Frame<'a> {
    bracket: &'a [u8],
    /// What has been read since the bracket or the last `;`.
    statement: Statement<'a>,
    /// An asker stands in these braces, with no `;` after it yet. They may be an initialiser.
    has_loose_asker: bool,
}

#[derive(Default)]
struct Statement<'a> {
    /// The last token outside inner brackets, and the two before it.
    last: [&'a [u8]; 3],
    /// The words after `class`, `struct` or `union`, if there was one.
    class_heading: Option<Vec<&'a [u8]>>,
    /// How many `<` of a template's heading are open.
    open_angles: usize,
    has_equals: bool,
    declares_operator: bool,
    has_using: bool,
    has_throw: bool,
    has_question_mark: bool,
    has_friend: bool,
    has_auto: bool,
    has_decltype_auto: bool,
}

impl<'a> Statement<'a> {
    fn read(&mut self, token: &'a [u8]) {
        let previous = self.last[0];
        match token {
            b"<" if self.open_angles > 0 || previous == b"template" => self.open_angles += 1,
            b">" => self.open_angles = self.open_angles.saturating_sub(1),
            b"=" if self.open_angles == 0 => self.has_equals = true,
            b"operator" if !self.has_equals => self.declares_operator = true,
            b"using" => self.has_using = true,
            b"friend" => self.has_friend = true,
            b"auto" | b"__auto_type" => self.has_auto = true,
            b"?" => self.has_question_mark = true,
            // In `c ? throw 1 : Error()`, what follows the throw is not thrown.
            b"throw" => self.has_throw = !self.has_question_mark,
            // That was `throw()` after a function's parameters, or what is thrown has been named.
            b")" | b"," => self.has_throw = false,
            b"class" | b"struct" | b"union" if !matches!(previous, b"<" | b",") => {
                self.class_heading.get_or_insert_default();
            }
            _ => {
                if let Some(heading) = self.class_heading.as_mut().filter(|_| is_word(token)) {
                    heading.push(token);
                }
            }
        }
        self.last = [token, previous, self.last[1]];
    }

    fn heads_class(&self, name: &[u8]) -> bool {
        self.class_heading
            .iter()
            .flatten()
            .any(|word| *word == name)
    }
}

/// Adds the askers that it meets, and returns the files that name one. `None` means anywhere.
fn walk<'a>(text: &'a [u8], askers: &mut Askers<'a>) -> Option<HashSet<&'a [u8]>> {
    let mut files = HashSet::new();
    let mut frames = vec![Frame::default()];
    let mut tokens = Tokens::new(text);
    while let Some(token) = tokens.next() {
        match token {
            b"//" | b"/*" | b"<%" => return None,
            b"(" | b"[" | b"{" => {
                frames.push(Frame {
                    bracket: token,
                    ..Frame::default()
                });
                continue;
            }
            b")" | b"]" | b"}" => close(&mut frames, token, &tokens, askers)?,
            b";" => {
                let frame = frames.last_mut()?;
                frame.statement = Statement::default();
                frame.has_loose_asker = false;
                continue;
            }
            _ if !askers.classes.is_empty() && askers.classes.contains(token) => {
                require_class_is_contained(&frames, token, &tokens)?;
                files.insert(tokens.file);
                note_asker(&mut frames, askers)?;
            }
            _ if askers.functions.contains(token) && is_called(tokens.clone()) => {
                files.insert(tokens.file);
                note_asker(&mut frames, askers)?;
            }
            _ if askers.functions.contains(token) && may_pass_on_type(&frames, token, askers) => {
                return None;
            }
            _ => {}
        }
        frames.last_mut()?.statement.read(token);
    }
    (frames.len() == 1).then_some(files)
}

/// Whether arguments or template arguments come next. Default arguments apply in `(f)()` too.
fn is_called(mut after_name: Tokens) -> bool {
    let next = after_name.find(|token| *token != b")");
    matches!(next, Some(b"(" | b"<"))
}

/// The front end keeps default arguments in a function's type, so they also apply to a call through
/// `auto& other = asker`, or through what a `decltype(auto)` function returns. A member's name, such
/// as `current`, is common for variables. So it counts only with its class before it, or where a type
/// is deduced.
fn may_pass_on_type(frames: &[Frame], name: &[u8], askers: &Askers) -> bool {
    let start = frames.iter().rposition(|frame| frame.bracket != b"(");
    let mut statements = frames[start.unwrap_or(0)..]
        .iter()
        .map(|frame| &frame.statement);
    let is_qualified = statements
        .clone()
        .next_back()
        .is_some_and(|innermost| innermost.last[..2] == [b":", b":"]);
    let deduces_type = |statement: &Statement| {
        let word = statement.last[0];
        statement.has_auto || word.contains_str("decltype") || word.contains_str("typeof")
    };
    let may_be_returned = frames.iter().any(|frame| frame.statement.has_decltype_auto);
    askers.outside_classes.contains(name)
        || is_qualified
        || may_be_returned
        || statements.any(deduces_type)
}

fn is_among(token: &[u8], words: &[&str]) -> bool {
    words.iter().any(|word| word.as_bytes() == token)
}

/// Whether the innermost frame may be the body of a class.
fn is_in_class(frames: &[Frame]) -> bool {
    match frames {
        [.., outer, inner] => inner.bracket == b"{" && outer.statement.class_heading.is_some(),
        _ => false,
    }
}

fn close(frames: &mut Vec<Frame>, bracket: &[u8], after: &Tokens, askers: &Askers) -> Option<()> {
    let closed = frames.pop()?;
    let pair = [closed.bracket, bracket].concat();
    if !matches!(&pair[..], b"()" | b"[]" | b"{}") {
        return None;
    }
    let is_member = is_in_class(frames);
    let outer = frames.last_mut()?;
    if closed.has_loose_asker && (is_member || outer.statement.open_angles > 0) {
        // These braces may be the default of a member or of a template's parameter.
        return None;
    }
    if bracket == b"}" && outer.bracket != b"(" && outer.statement.declares_operator {
        // The operator's body ends without a `;`, and an `=` was part of its name.
        outer.statement.declares_operator = false;
        outer.statement.has_equals = false;
    }
    if bracket == b"}" && !is_among(after.clone().next().unwrap_or_default(), BEFORE_A_BODY) {
        outer.statement.has_decltype_auto = false;
    }
    outer.statement.has_decltype_auto |=
        closed.statement.last[0] == b"auto" && outer.statement.last[0].contains_str("decltype");
    outer.has_loose_asker |= closed.has_loose_asker;
    // A variable or an alias that is declared with the class would carry it out under another name.
    let mut classes = askers.classes.iter();
    let ends_class = bracket == b"}" && classes.any(|name| outer.statement.heads_class(name));
    (!ends_class || after.clone().next() == Some(b";")).then_some(())
}

/// Code can only construct a class that it can name or deduce. So the class must be named nowhere
/// but in its own definition, where it is thrown, and where it is caught.
fn require_class_is_contained(frames: &[Frame], name: &[u8], after: &Tokens) -> Option<()> {
    let (innermost, outer) = frames.split_last()?;
    let statement = &innermost.statement;
    let is_declared_here = statement.class_heading.is_some()
        && matches!(statement.last[0], b"class" | b"struct" | b")" | b"]")
        && match after.clone().take(2).collect::<Vec<_>>()[..] {
            [b":", b":"] => false,
            [next, ..] => matches!(next, b":" | b"{" | b"final"),
            [] => false,
        };
    // A friend is called without the class's name.
    let is_in_own_body = outer.iter().any(|frame| frame.statement.heads_class(name))
        && !frames.iter().any(|frame| frame.statement.has_friend);
    let is_caught = outer
        .last()
        .is_some_and(|frame| frame.statement.last[0] == b"catch");
    // cudafe++ writes `throw ((Error)(1))`.
    let start = frames.iter().rposition(|frame| frame.bracket != b"(")?;
    let is_no_argument = |around: &Frame| matches!(around.statement.last[0], b"throw" | b"");
    let is_thrown = frames[start].statement.has_throw && outer[start..].iter().all(is_no_argument);
    (is_declared_here || is_in_own_body || is_thrown || is_caught).then_some(())
}

/// Looks at where an asker is named, and adds the function that has it as a default.
fn note_asker<'a>(frames: &mut [Frame<'a>], askers: &mut Askers<'a>) -> Option<()> {
    let mut is_in_function = false;
    for depth in (0..frames.len()).rev() {
        let enclosing = &frames[..=depth];
        let Frame {
            bracket, statement, ..
        } = &frames[depth];
        if statement.open_angles > 0 && !is_in_function {
            return None;
        }
        if *bracket == b"(" && statement.has_equals {
            add_function(&frames[..depth], askers)?;
            // The `=` of a parameter makes no initialiser of what stands around it.
            return Some(());
        }
        if is_in_class(enclosing) {
            let is_initialiser = statement.has_equals && !statement.has_using;
            return (!is_initialiser || is_in_function).then_some(());
        }
        if *bracket == b"{" && !is_in_function {
            // These braces are a block if a `;` follows in them. `close` sees to the other case.
            frames[depth].has_loose_asker = true;
            is_in_function = true;
        }
    }
    Some(())
}

/// `around` are the frames around the function's parameters.
fn add_function<'a>(around: &[Frame<'a>], askers: &mut Askers<'a>) -> Option<()> {
    let statement = &around.last()?.statement;
    let name = statement.last[0];
    if is_among(name, STATEMENTS) {
        return Some(());
    }
    // A name with a qualifier could be a constructor that is defined outside its class.
    let is_qualified = statement.last[1..] == [b":", b":"];
    if !is_word(name)
        || statement.declares_operator
        || is_qualified
        || is_among(name, CALLED_UNNAMED)
    {
        return None;
    }
    if around.iter().any(|frame| frame.statement.heads_class(name)) {
        askers.classes.insert(name);
    } else {
        askers.functions.insert(name);
        if statement.has_friend || !is_in_class(around) {
            askers.outside_classes.insert(name);
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LOCATION: &str = "struct Place { using Line = decltype(__builtin_LINE());
        static Place here(int line = __builtin_LINE()) { return {}; } };";
    const ERROR: &str =
        "class Error : public Base { public: Error(int, Place p = Place::here()) {} };";

    /// Whether `user` can get a position from `library`. `None` if any file could.
    fn reaches(library: &str, user: &str) -> Option<bool> {
        let text = format!("# 1 \"library\"\n{LOCATION}\n{library}\n# 1 \"user\"\n{user}\n");
        match reach(text.as_bytes()) {
            Reach::Files(files) => Some(files.contains(b"user".as_bstr())),
            Reach::Anywhere => None,
        }
    }

    #[test]
    fn a_file_that_names_no_asker_gets_no_position() {
        for library in [
            "",
            "struct It { void operator+=(int) {} It() : here() {} };",
            "struct It { decltype(auto) a() { return 1; } int* b() { return here; } };",
            "inline void log() { auto p = Place::here(); if (bool b = Place::here()) {} }",
            "struct Logger { void log() const { if (a) { Place p{Place::here()}; } } };",
            "template <class T, class = void> struct It { template <class U = T> It(U u) : here(u) {} };",
            &format!(
                "{ERROR} void log() {{ try {{ throw ((::Error)(1)); }} catch (const Error& e) {{}} }}"
            ),
        ] {
            let user = "int here; void f() { log(); }";
            assert_eq!(reaches(library, user), Some(false), "{library}");
        }
    }

    #[test]
    fn default_arguments_carry_the_question_to_the_caller() {
        for (library, user) in [
            ("", "int line = __builtin_LINE();"),
            ("", "Place p = (Place::here)();"),
            ("void log(Place p = Place::here());", "void f() { log(); }"),
            (
                "template <class T> void log(A<T, T> a = {{Place::here()}});",
                "auto a = log<int>();",
            ),
            (
                "struct S { void a(int i = b()); static int b(Place p = Place::here()); };",
                "int i = s.a();",
            ),
            (
                "void log(int i = [] { return __builtin_LINE(); }());",
                "void f() { log(); }",
            ),
            (ERROR, "void f() { throw Error(1); }"),
        ] {
            assert_eq!(reaches(library, user), Some(true), "{library}");
        }
    }

    #[test]
    fn an_asker_that_can_run_unnamed_reaches_anywhere() {
        for library in [
            "struct S { int line = __builtin_LINE(); };",
            "struct S { int line{__builtin_LINE()}; };",
            "struct S : B<T{}> { A a = {{f(Place::here())}}; };",
            "void f() { struct S { int line = __builtin_LINE(); }; }",
            "struct S { void operator()(Place p = Place::here()); };",
            "struct S { S(Place p); }; S::S(Place p = Place::here()) {}",
            "struct S { int* begin(Place p = Place::here()); };",
            "auto log = [](Place p = Place::here()) {};",
            "template <int LINE = __builtin_LINE()> struct S;",
            "struct Format { Format(char*, Place p = Place::here()); }; void log(Format);",
            "struct Format { Format(char*, Place p = Place::here()); } format;",
            &format!("{ERROR} struct Derived : Error {{ using Base::Base; }};"),
            &format!("{ERROR} using Alias = Error;"),
            &format!("{ERROR} void f() throw() {{}} using Alias = Error;"),
            &format!("{ERROR} auto f() {{ return c ? throw 1 : ::Error(2); }}"),
            &format!("{ERROR} void f() {{ throw make_another(Error(2)); }}"),
            "struct S { S(int, Place p = Place::here()); friend auto f(A) { return S(0); } };",
            "void log(Place p = Place::here()); auto get() { return log; }",
            "auto get() { return Place::here; }",
            "auto& other = place.here;",
            "struct S : Place { static decltype(auto) get() { if (a) {} return (here); } };",
            "auto get(Place p) -> decltype(auto) requires requires { p; } { return (p.here); }",
            "struct S : Place { static decltype(here) other; };",
            "void unbalanced(;",
        ] {
            assert_eq!(reaches(library, ""), None, "{library}");
        }
    }

    proptest! {
        #[test]
        fn a_file_that_calls_a_builtin_is_never_left_out(
            library in prop::collection::vec("[(){};=<>:,]|struct|template|f|here", 0..16),
        ) {
            let got = reaches(&library.join(" "), "__builtin_LINE()");
            prop_assert_ne!(got, Some(false));
        }
    }
}
