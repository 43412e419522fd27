//! The client and the server, as thin layers over `rel4::__private::service`.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::Ident;
use syn::ext::IdentExt;

use super::{Method, Service, protocol};

pub(super) fn both_ends(service: &Service) -> TokenStream {
    let Service {
        visibility, name, ..
    } = service;
    let runtime = quote!(::rel4::__private::service);
    let protocol = protocol::number(service);
    let client = format_ident!("{name}Client");
    let server = format_ident!("{name}Server");
    let client_name = client.to_string();
    let client_doc = format!(
        "A client of the [`{}`] service. Clones share one connection.",
        name.unraw()
    );
    let server_doc = format!("The server of the [`{}`] service.", name.unraw());

    let call = Ident::new("call", Span::mixed_site());
    let value = Ident::new("value", Span::mixed_site());
    let numbered = || (0u32..).zip(&service.methods);
    let client_methods = numbered().map(|(number, method)| client_method(service, number, method));
    let arms = numbered().map(|(number, method)| {
        let result = invocation(service, method, &call);
        quote!(#number => { let #value = #result; #call.encode(&#value) })
    });

    // A program usually uses one end only, hence `dead_code`.
    quote! {
        #[doc = #client_doc]
        #[derive(::core::clone::Clone)]
        #[allow(dead_code)]
        #visibility struct #client {
            stub: #runtime::Stub,
        }

        #[doc = #server_doc]
        #[derive(::core::clone::Clone, ::core::marker::Copy, ::core::fmt::Debug)]
        #[allow(dead_code)]
        #visibility struct #server;

        #[allow(dead_code, deprecated, clippy::too_many_arguments)]
        const _: () = {
            struct __Dispatcher<S>(S);

            impl<__Service: #name + 'static> #runtime::Dispatch for __Dispatcher<__Service> {
                const PROTOCOL: ::core::primitive::u64 = #protocol;

                async fn dispatch(&self, #call: &mut #runtime::Call) -> ::rel4::Result<()> {
                    match #call.method() {
                        #(#arms)*
                        _ => ::core::result::Result::Err(#call.unknown_method()),
                    }
                }
            }

            impl #client {
                /// Connects to the server called `name`. Fails if it speaks another version.
                #visibility async fn connect(name: &::core::primitive::str) -> ::rel4::Result<Self> {
                    let stub = #runtime::Stub::connect(name, #protocol).await?;
                    ::core::result::Result::Ok(Self { stub })
                }

                /// Connects to the same server again, after it has been restarted.
                #visibility async fn reconnect(&self) -> ::rel4::Result<()> {
                    self.stub.reconnect().await
                }

                /// A client that calls `service` in this process, without IPC.
                #visibility fn local(service: impl #name + 'static) -> Self {
                    Self { stub: #runtime::Stub::local(__Dispatcher(service)) }
                }

                #(#client_methods)*
            }

            impl ::core::fmt::Debug for #client {
                fn fmt(&self, formatter: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                    formatter.debug_struct(#client_name).finish_non_exhaustive()
                }
            }

            impl #server {
                /// Answers the clients that connect to `name`. Returns only with an error.
                ///
                /// A handler that is waiting when its client's connection closes is dropped.
                #visibility async fn serve(
                    name: &::core::primitive::str,
                    service: impl #name + 'static,
                ) -> ::rel4::Result<::core::convert::Infallible> {
                    #runtime::serve(name, __Dispatcher(service)).await
                }
            }
        };
    }
}

fn client_method(service: &Service, number: u32, method: &Method) -> TokenStream {
    let Method {
        attributes,
        name,
        result,
        ..
    } = method;
    let visibility = &service.visibility;
    let (names, types): (Vec<_>, Vec<_>) = method.arguments.iter().cloned().unzip();
    let doc = format!(" Calls [`{}::{}`].", service.name.unraw(), name.unraw());
    quote! {
        #(#attributes)*
        #[doc = ""]
        #[doc = #doc]
        #visibility async fn #name(&self, #(#names: #types),*) -> ::rel4::Result<#result> {
            self.stub.call(#number, &(#(#names,)*)).await
        }
    }
}

/// An expression that decodes the arguments of `call` and awaits the service's method.
fn invocation(service: &Service, method: &Method, call: &Ident) -> TokenStream {
    let (service, name) = (&service.name, &method.name);
    let caller = method.takes_caller.then(|| quote!(#call.caller(),));
    let (names, types): (Vec<_>, Vec<_>) = method.arguments.iter().cloned().unzip();
    quote!({
        let (#(#names,)*) = #call.decode::<(#(#types,)*)>()?;
        <__Service as #service>::#name(&self.0, #caller #(#names),*).await
    })
}
