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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::errors::Errors;
    use crate::service::read;
    use proc_macro2::Group;
    use std::collections::BTreeSet;

    fn protocol(name: TokenStream, version: u32, methods: TokenStream) -> u64 {
        let mut definition = syn::parse_quote!(trait #name { #methods });
        number(&read::service(
            &mut definition,
            version,
            Vec::new(),
            &mut Errors::default(),
        ))
    }

    fn counter(methods: TokenStream) -> u64 {
        protocol(quote!(Counter), 0, methods)
    }

    #[test]
    fn the_number_is_the_same_in_every_release() {
        let methods = quote! { async fn add(&self, amount: u64) -> u64; };
        // FNV-1a of "Counter 2 add ( u64 , ) u64 ; ".
        assert_eq!(protocol(quote!(Counter), 2, methods), 0x1121_3766_9280_e3cc);
    }

    #[test]
    fn what_does_not_travel_does_not_count() {
        // What a type that came through another macro's `$ty` looks like.
        let fragment = Group::new(Delimiter::None, quote!((u8, u8)));
        let spellings = [
            quote! { async fn add(&self, amounts: Vec<(u8, u8)>); },
            quote! { #[doc = "Adds."] async fn r#add(&self, renamed: Vec<(u8, u8,),>) -> (); },
            quote! { async fn add(&self, caller: Caller, amounts: Vec<(u8, u8)>); },
            quote! { async fn add(&self, amounts: Vec<#fragment>); },
            quote! {
                fn disconnected(&self, caller: Caller);
                #[drop_with_call]
                async fn add(&self, amounts: Vec<(u8, u8)>);
            },
        ];
        assert_eq!(BTreeSet::from(spellings.map(counter)).len(), 1);
    }

    #[test]
    fn names_versions_types_and_order_count() {
        let (add, reset) = (
            quote! { async fn add(&self, amount: u8); },
            quote! { async fn reset(&self); },
        );
        let protocols = [
            counter(add.clone()),
            protocol(quote!(Meter), 0, add.clone()),
            protocol(quote!(Counter), 1, add.clone()),
            counter(quote! { async fn sum(&self, amount: u8); }),
            counter(quote! { async fn add(&self, amount: i8); }),
            counter(quote! { async fn add(&self, amount: (u8,)); }),
            counter(quote! { async fn add(&self) -> u8; }),
            counter(quote! { async fn add(&self) -> impl Stream<Item = u8>; }),
            counter(quote!(#add #reset)),
            counter(quote!(#reset #add)),
        ];
        assert_eq!(BTreeSet::from(protocols).len(), protocols.len());
    }
}
