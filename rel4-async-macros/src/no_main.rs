//! Notices a missing `#![no_main]`, for which the compiler's own errors blame something else.

use std::path::PathBuf;
use std::{env, fs};

use proc_macro2::TokenStream;
use quote::quote;

/// An error for the guest's builds that need the attribute, if the crate lacks it.
///
/// A macro cannot see the crate's attributes, so this reads the file that the compiler was given.
/// Where it cannot, as in an editor, it finds no fault.
pub(crate) fn error() -> Option<TokenStream> {
    let mut arguments = env::args_os().map(PathBuf::from);
    let root = arguments.find(|word| word.extension().is_some_and(|own| own == "rs"))?;
    let text = fs::read_to_string(&root).ok()?;
    let mut code = (text.lines().map(str::trim)).filter(|line| !line.starts_with("//"));
    if code.any(|line| line.contains("no_main")) {
        return None;
    }
    let (attribute, condition) = match is_program() {
        true => ("#![no_main]", quote!(target_os = "none")),
        false => (
            "#![cfg_attr(test, no_main)]",
            quote!(all(test, target_os = "none")),
        ),
    };
    let root = root.display();
    let message = format!("add `{attribute}` at the top of {root}: the SDK has the entry point");
    Some(quote!(#[cfg(#condition)] ::core::compile_error!(#message);))
}

/// Whether the crate is a program. A library needs the attribute only when it is tested.
pub(crate) fn is_program() -> bool {
    env::var_os("CARGO_BIN_NAME").is_some()
}
