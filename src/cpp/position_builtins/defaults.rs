//! This file follows the brackets of C++ text, to tell whether a token may stand in a default
//! argument or in a member's default initialiser. Code there gets the position of whoever uses the
//! default.

#[derive(Default)]
pub struct Defaults {
    innermost: Bracket,
    outer: Vec<Bracket>,
}

/// An open bracket, or the whole text.
#[derive(Clone, Copy, Default)]
struct Bracket {
    is_in_default: bool,
    /// It may hold parameters or members, so that an `=` starts a default.
    may_declare: bool,
    statement: Statement,
}

/// What has stood directly in a bracket since its last `;`.
#[derive(Clone, Copy, Default)]
struct Statement {
    has_equals: bool,
    /// There were parentheses, and no `=` after them.
    has_parentheses: bool,
    names_class: bool,
    /// It declares an operator or a template. No member with an initialiser is either.
    may_head_function: bool,
}

impl Defaults {
    pub fn may_be_inside(&self) -> bool {
        let bracket = self.innermost;
        bracket.is_in_default || (bracket.may_declare && bracket.statement.has_equals)
    }

    pub fn read(&mut self, previous: &[u8], token: &[u8]) {
        let is_inside = self.may_be_inside();
        let may_declare = self.innermost.may_declare;
        let statement = &mut self.innermost.statement;
        match token {
            b";" => *statement = Statement::default(),
            b"=" if !statement.may_head_function => {
                (statement.has_equals, statement.has_parentheses) = (true, false);
            }
            // After `<` or `,`, the word starts a template's parameter.
            b"class" | b"struct" | b"union" => {
                statement.names_class |= !matches!(previous, b"<" | b",")
            }
            b"operator" | b"template" if !statement.has_equals => {
                statement.may_head_function = true
            }
            b"(" => {
                statement.has_parentheses = true;
                self.open(is_inside, true);
            }
            b"{" if statement.names_class => {
                *statement = Statement::default();
                self.open(false, true);
            }
            // This is the body of a function or a lambda, where code gets its own position.
            b"{" if statement.has_parentheses && !matches!(previous, b"(" | b"," | b"{") => {
                *statement = Statement {
                    has_equals: statement.has_equals,
                    ..Statement::default()
                };
                self.open(false, false);
            }
            b"{" => self.open(is_inside || may_declare, false),
            b")" | b"}" => self.innermost = self.outer.pop().unwrap_or_default(),
            _ => {}
        }
    }

    fn open(&mut self, is_in_default: bool, may_declare: bool) {
        let bracket = Bracket {
            is_in_default,
            may_declare,
            statement: Statement::default(),
        };
        self.outer
            .push(std::mem::replace(&mut self.innermost, bracket));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpp::lexer::Tokens;

    fn is_in_default(code: &str) -> bool {
        let mut defaults = Defaults::default();
        let mut previous: &[u8] = b"";
        for token in Tokens::new(code.as_bytes()).take_while(|token| *token != b"HERE") {
            defaults.read(previous, token);
            previous = token;
        }
        defaults.may_be_inside()
    }

    #[test]
    fn defaults_are_found_at_any_depth() {
        for code in [
            "void f(int a = HERE);",
            "void f(int a = g(1, {2, HERE}));",
            "void f(int a = [] { return 1; }() + HERE);",
            "struct S { int a = []() { return 1; }() + HERE; };",
            "struct S { void f() {} int a{HERE}; };",
            "void f() { struct Local { int a = (HERE, 1); }; }",
        ] {
            assert!(is_in_default(code), "{code}");
        }
    }

    #[test]
    fn statements_are_no_defaults() {
        for code in [
            "void f(int a = 1) { int b = (HERE, 1); }",
            "template <class T = int> void f() { auto b = HERE; }",
            "struct S { S& operator=(S) { a = HERE; } };",
            "struct S { S(int a = 1) : b(a), HERE(a) {} };",
            "struct S { S& operator=(S) { } S() : b(1), HERE(2) {} };",
            "struct S { template <class T, class = T> S(T a) : b(a), HERE(a) {} };",
            "void f() { g([=](int) { a = HERE; }); }",
        ] {
            assert!(!is_in_default(code), "{code}");
        }
    }
}
