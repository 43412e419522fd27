//! Finds what a file takes from its crate's root.
//!
//! It reads tokens and not a syntax tree, so that it sees into macros. Comments and doc links are no
//! tokens of their own.

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A name at the root, or `*` for all of them, and the line that uses it.
type Use = (String, usize);

/// The root's names in a file whose module lies `depth` modules below the root.
pub fn from_root(source: &str, depth: usize) -> Vec<Use> {
    let mut uses = Vec::new();
    scan(source.parse().expect("the file parses"), depth, &mut uses);
    uses
}

fn scan(tokens: TokenStream, depth: usize, uses: &mut Vec<Use>) {
    let tokens = Vec::from_iter(tokens);
    let mut is_exported = false;
    for (index, token) in tokens.iter().enumerate() {
        let (before, rest) = tokens.split_at(index);
        let back = |count: usize, text| index >= count && is(&before[index - count], text);
        match token {
            TokenTree::Group(group) if back(1, "#") => {
                let first = group.stream().into_iter().next();
                is_exported |= first.is_some_and(|first| is(&first, "macro_export"));
                scan(group.stream(), depth, uses);
            }
            // An exported macro expands in other crates.
            TokenTree::Group(_) if back(3, "macro_rules") && is_exported => is_exported = false,
            TokenTree::Group(group) => {
                scan(group.stream(), depth + usize::from(back(2, "mod")), uses);
            }
            _ if is(token, "crate") && !back(1, "extern") => follow(&rest[1..], 0, uses),
            _ if is(token, "super") && !back(3, "super") => step(rest, depth, uses),
            // A macro by its bare name.
            TokenTree::Ident(name)
                if rest.get(1).is_some_and(|next| is(next, "!"))
                    && matches!(rest.get(2), Some(TokenTree::Group(_)))
                    && !(back(1, ":") && back(2, ":")) =>
            {
                uses.push((name.to_string(), name.span().start().line));
            }
            _ => {}
        }
    }
}

/// Goes on along a path that has reached the module `depth` below the root.
fn follow(rest: &[TokenTree], depth: usize, uses: &mut Vec<Use>) {
    match rest {
        [first, second, rest @ ..] if is(first, ":") && is(second, ":") => step(rest, depth, uses),
        // Under another name the root could not be followed, so this counts as all of it.
        [next, ..] if is(next, "as") && depth == 0 => {
            uses.push(("*".into(), next.span().start().line));
        }
        _ => {}
    }
}

/// Takes the next segment of such a path.
fn step(path: &[TokenTree], depth: usize, uses: &mut Vec<Use>) {
    match path {
        [TokenTree::Group(group), ..] if group.delimiter() == Delimiter::Brace => {
            for path in Vec::from_iter(group.stream()).split(|token| is(token, ",")) {
                step(path, depth, uses);
            }
        }
        [first, rest @ ..] if is(first, "super") => follow(rest, depth.saturating_sub(1), uses),
        [first, rest @ ..] if is(first, "self") => follow(rest, depth, uses),
        [name, ..] if depth == 0 => uses.push((name.to_string(), name.span().start().line)),
        _ => {}
    }
}

fn is(token: &TokenTree, text: &str) -> bool {
    match token {
        TokenTree::Ident(name) => name == text,
        TokenTree::Punct(mark) => text.chars().eq([mark.as_char()]),
        _ => false,
    }
}
