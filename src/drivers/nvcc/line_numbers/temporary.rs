//! cicc names one parameter in its stub after a counter of temporaries, so a kernel edit that adds a
//! call renames it. Like a line number, that name reaches only debug information and messages. This
//! file takes it out of the host compile's key.

use bstr::{ByteSlice, ByteVec};

use crate::cpp::lexer::Tokens;

/// Every name that cicc gives to a temporary starts with this.
pub const PREFIX: &str = "__T";

/// The start of the function that has the parameter.
const HEADING: &str = "static void __nv_cudaEntityRegisterCallback( void **";

/// Returns the text without the parameter's name. `None` if the text has no such function, or if
/// other code has that name too, since the compiler may then warn that the parameter hides it.
pub fn without_its_name(text: &[u8]) -> Option<Vec<u8>> {
    let start = text.rfind(HEADING)? + HEADING.len();
    let name = Tokens::new(&text[start..]).next()?;
    let earlier = &text[..start];
    let is_taken = || earlier.contains_str(name) && Tokens::new(earlier).any(|token| token == name);
    if !name.starts_with_str(PREFIX) || is_taken() {
        return None;
    }

    let mut steady = text[..start].to_vec();
    let mut copied_up_to = start;
    let mut open_braces = 0_usize;
    let mut tokens = Tokens::new(&text[start..]);
    loop {
        let token = tokens.next()?;
        let end = start + tokens.offset();
        match token {
            b"{" => open_braces += 1,
            b"}" if open_braces == 1 => break,
            b"}" => open_braces = open_braces.checked_sub(1)?,
            _ if token == name => {
                steady.push_str(&text[copied_up_to..end - name.len()]);
                // No identifier can be mistaken for this.
                steady.push_str("@");
                copied_up_to = end;
            }
            _ => {}
        }
    }
    steady.push_str(&text[copied_up_to..]);
    Some(steady)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_parameter_loses_its_name() {
        let text = |name| {
            format!(
                "int __T30;\n{HEADING}{name}){{ {{ f({name}, \"__T3\", __T33); }} g({name}); }}\n__T3;"
            )
        };
        assert_eq!(
            without_its_name(text("__T3").as_bytes()).unwrap().as_bstr(),
            text("@")
        );
        assert_eq!(without_its_name(text("handle").as_bytes()), None);
        assert_eq!(without_its_name(text("__T30").as_bytes()), None);
        assert_eq!(
            without_its_name(format!("{HEADING}__T3){{").as_bytes()),
            None
        );
    }
}
