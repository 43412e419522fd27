//! Gathering mistakes, so that one build reports them all.

use std::fmt::Display;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::parse::{Parse, Parser};
use syn::punctuated::Punctuated;
use syn::{Expr, Meta, Token};

#[derive(Default)]
pub(crate) struct Errors(Vec<syn::Error>);

impl Errors {
    pub(crate) fn add(&mut self, tokens: impl ToTokens, message: impl Display) {
        self.0.push(syn::Error::new_spanned(tokens, message));
    }

    /// Parses the item under an attribute. `expected` says what it should have been.
    pub(crate) fn item<T: Parse>(&mut self, item: &TokenStream, expected: &str) -> Option<T> {
        syn::parse2(item.clone())
            .map_err(|error| self.0.push(syn::Error::new(error.span(), expected)))
            .ok()
    }

    /// Parses `name = value` options, and returns the values in the order of `names`.
    pub(crate) fn options<const N: usize>(
        &mut self,
        options: TokenStream,
        names: [&str; N],
    ) -> [Option<Expr>; N] {
        let mut values = [const { None }; N];
        let options = Punctuated::<Meta, Token![,]>::parse_terminated
            .parse2(options)
            .map_err(|error| self.0.push(error))
            .unwrap_or_default();
        for option in options {
            let Some(index) = names.iter().position(|name| option.path().is_ident(name)) else {
                let known = names.join("` or `");
                self.add(option.path(), format!("unknown option; expected `{known}`"));
                continue;
            };
            let name = names[index];
            match option {
                _ if values[index].is_some() => {
                    self.add(option, format!("`{name}` is given twice"))
                }
                Meta::NameValue(option) => values[index] = Some(option.value),
                _ => self.add(option, format!("this option needs a value: `{name} = ...`")),
            }
        }
        values
    }

    /// Emits `item`, followed by the errors if there are any and by `generated` otherwise.
    pub(crate) fn finish(self, item: impl ToTokens, generated: TokenStream) -> TokenStream {
        if self.0.is_empty() {
            return quote!(#item #generated);
        }
        let errors = self.0.into_iter().map(syn::Error::into_compile_error);
        quote!(#item #(#errors)*)
    }
}
