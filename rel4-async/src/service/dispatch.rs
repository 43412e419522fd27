//! What the macro generates around a service's implementation.

use super::call::Call;
use super::spec::Spec;
use crate::Result;
use crate::channel::Caller;

/// A service's implementation, behind its generated dispatch.
pub trait Dispatch: 'static {
    /// The trait's methods and limits.
    const SPEC: &'static Spec;
    /// Whether the trait has `disconnected`.
    const WANTS_DISCONNECTS: bool = false;

    /// Runs the method that `call` names, and leaves its result there.
    fn dispatch(&self, call: &mut Call) -> impl Future<Output = Result<()>>;

    /// Tells the implementation that a client has gone.
    fn disconnected(&self, _caller: Caller) {}
}
