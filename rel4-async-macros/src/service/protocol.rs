//! The number by which the two ends of a service recognise each other.
//!
//! Programs built at different times compare it, so the way it is computed must never change.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{AngleBracketedGenericArguments, Type, TypeTuple};

use super::Service;

const FNV_OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
const FNV_PRIME: u64 = 0x100_0000_01b3;

/// The 64-bit FNV-1a hash of the service's description.
pub(super) fn number(service: &Service) -> u64 {
    description(service)
        .bytes()
        .fold(FNV_OFFSET_BASIS, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME)
        })
}

/// Such as `Counter 2 add ( u64 , ) u64 ; `: each token is followed by one space.
fn description(service: &Service) -> String {
    let mut text = format!("{} {} ", service.name.unraw(), service.version);
    for method in &service.methods {
        let name = &method.name;
        let arguments = method.arguments.iter().map(|(_, ty)| normalized(ty));
        let result = normalized(&method.result);
        spell(quote!(#name (#(#arguments,)*) #result;), &mut text);
    }
    text
}

/// `TokenStream::to_string` will not do: its spacing differs between compilers.
fn spell(tokens: TokenStream, text: &mut String) {
    for token in tokens {
        match token {
            TokenTree::Group(group) => {
                let (open, close) = match group.delimiter() {
                    Delimiter::Parenthesis => ("( ", ") "),
                    Delimiter::Bracket => ("[ ", "] "),
                    Delimiter::Brace => ("{ ", "} "),
                    Delimiter::None => ("", ""),
                };
                text.push_str(open);
                spell(group.stream(), text);
                text.push_str(close);
            }
            TokenTree::Ident(name) => text.push_str(&format!("{} ", name.unraw())),
            other => text.push_str(&format!("{other} ")),
        }
    }
}

fn normalized(ty: &Type) -> TokenStream {
    let mut ty = ty.clone();
    DropTrailingCommas.visit_type_mut(&mut ty);
    ty.into_token_stream()
}

/// rustfmt adds them when it wraps a line. `syn` puts back the one that a 1-tuple needs.
struct DropTrailingCommas;

impl VisitMut for DropTrailingCommas {
    fn visit_type_tuple_mut(&mut self, tuple: &mut TypeTuple) {
        tuple.elems.pop_punct();
        visit_mut::visit_type_tuple_mut(self, tuple);
    }

    fn visit_angle_bracketed_generic_arguments_mut(
        &mut self,
        list: &mut AngleBracketedGenericArguments,
    ) {
        list.args.pop_punct();
        visit_mut::visit_angle_bracketed_generic_arguments_mut(self, list);
    }
}
