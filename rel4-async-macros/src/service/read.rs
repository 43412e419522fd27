//! Checking that a trait can be a service.

use proc_macro2::Span;
use quote::format_ident;
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{
    FnArg, ItemTrait, Pat, ReturnType, Signature, TraitItem, TraitItemFn, Type, parse_quote,
};

use super::{Method, Service};
use crate::errors::Errors;

/// Names that the client type already has.
const RESERVED: [&str; 4] = ["clone", "connect", "local", "reconnect"];

/// The longest tuple that serde handles.
const MAX_ARGUMENTS: usize = 16;

pub(super) fn service(definition: &ItemTrait, version: u32, errors: &mut Errors) -> Service {
    if let Some(unsafety) = definition.unsafety {
        errors.add(unsafety, "a service cannot be an `unsafe` trait");
    }
    if !definition.generics.params.is_empty() {
        errors.add(&definition.generics, "a service cannot be generic");
    }
    if definition.items.is_empty() {
        errors.add(&definition.ident, "a service needs at least one `async fn`");
    }
    let mut methods = Vec::new();
    for item in &definition.items {
        match item {
            TraitItem::Fn(function) => methods.push(method(function, errors)),
            other => errors.add(other, "a service holds only `async fn` methods"),
        }
    }
    Service {
        visibility: definition.vis.clone(),
        name: definition.ident.clone(),
        version,
        methods,
    }
}

fn method(function: &TraitItemFn, errors: &mut Errors) -> Method {
    let mut attributes = Vec::new();
    for attribute in &function.attrs {
        let path = attribute.path();
        if path.is_ident("cfg") {
            errors.add(
                attribute,
                "a service method cannot be conditional: both ends need the same methods",
            );
        } else if path.is_ident("doc") || path.is_ident("deprecated") {
            attributes.push(syn::Attribute {
                style: syn::AttrStyle::Outer,
                ..attribute.clone()
            });
        }
    }
    let signature = &function.sig;
    check_signature(signature, errors);

    let mut takes_caller = false;
    let mut arguments = Vec::new();
    let inputs = signature.inputs.iter().filter_map(|input| match input {
        FnArg::Typed(input) => Some(input),
        FnArg::Receiver(_) => None,
    });
    for (index, input) in inputs.enumerate() {
        if is_caller(&input.ty) {
            takes_caller = true;
            if index > 0 {
                errors.add(input, "the `Caller` must come right after `&self`");
            }
            continue;
        }
        if arguments.len() == MAX_ARGUMENTS {
            errors.add(input, format!("a service method takes at most {MAX_ARGUMENTS} arguments; group them in a struct"));
        }
        MessageCheck(errors).visit_type(&input.ty);
        let name = match &*input.pat {
            Pat::Ident(pattern) => pattern.ident.clone(),
            _ => format_ident!("argument_{index}", span = Span::mixed_site()),
        };
        arguments.push((name, (*input.ty).clone()));
    }

    let result = match &signature.output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, result) => (**result).clone(),
    };
    MessageCheck(errors).visit_type(&result);
    Method {
        attributes,
        name: signature.ident.clone(),
        takes_caller,
        arguments,
        result,
    }
}

fn check_signature(signature: &Signature, errors: &mut Errors) {
    let name = &signature.ident;
    if RESERVED.iter().any(|reserved| name.unraw() == reserved) {
        errors.add(
            name,
            format!("the generated client has its own `{name}`; give this method another name"),
        );
    }
    if signature.asyncness.is_none() {
        errors.add(signature.fn_token, "a service method must be an `async fn`");
    }
    if let Some(unsafety) = signature.unsafety {
        errors.add(
            unsafety,
            "a service method cannot be `unsafe`: any client may call it",
        );
    }
    if !signature.generics.params.is_empty() {
        errors.add(&signature.generics, "a service method cannot be generic");
    }
    match signature.receiver() {
        None => errors.add(name, "a service method takes `&self` first"),
        Some(receiver) if matches!(&*receiver.ty, Type::Reference(to) if to.mutability.is_none()) => {}
        Some(receiver) => errors.add(
            receiver,
            "a service method takes `&self`, because calls run concurrently; keep state in a `Cell` or `RefCell`",
        ),
    }
}

/// A macro sees only spelling, so this accepts each way to shorten `rel4::ipc::Caller`.
fn is_caller(ty: &Type) -> bool {
    match ty {
        Type::Group(group) => is_caller(&group.elem),
        Type::Path(ty) => {
            let written = ty.path.segments.iter().rev();
            written
                .zip(["Caller", "ipc"])
                .all(|(segment, name)| segment.ident == name)
        }
        _ => false,
    }
}

/// Reports the parts of a type that cannot travel between processes.
struct MessageCheck<'a>(&'a mut Errors);

impl Visit<'_> for MessageCheck<'_> {
    fn visit_type(&mut self, ty: &Type) {
        match ty {
            Type::Reference(_) | Type::Ptr(_) => self.0.add(
                ty,
                "a reference or pointer cannot cross to another process; use an owned type such as `String` or `Vec<u8>`",
            ),
            Type::ImplTrait(_) => self.0.add(ty, "the client needs a concrete type here, not `impl Trait`"),
            Type::Path(path) if path.path.segments.first().is_some_and(|first| first.ident == "Self") => {
                self.0.add(ty, "the client needs a concrete type here, not `Self`");
            }
            _ => visit::visit_type(self, ty),
        }
    }
}
