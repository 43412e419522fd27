use rel4_async_macros as rel4;

struct Caller;

trait Stream {
    type Item;
}

#[rel4::service]
trait Signatures {
    async fn connect(&self);
    async fn reconnect(&self);
    async fn local(&self);
    async fn clone(&self);
    fn not_async(&self);
    async unsafe fn not_safe(&self);
    async fn generic<T>(&self, value: T);
    async fn no_receiver(value: u8);
    async fn exclusive(&mut self);
    #[cfg(debug_assertions)]
    async fn conditional(&self);
}

#[rel4::service]
trait Types: Sized {
    async fn late_caller(&self, amount: u64, caller: Caller);
    async fn borrowed(&self, key: &u64) -> Option<&[u8]>;
    async fn fallible(&self) -> Option<impl Stream<Item = u8>>;
    fn disconnected(&self);
    async fn opaque(&self, value: impl Into<u64>) -> Self;
    async fn seventeen(
        &self,
        a: u8, b: u8, c: u8, d: u8, e: u8, f: u8, g: u8, h: u8,
        i: u8, j: u8, k: u8, l: u8, m: u8, n: u8, o: u8, p: u8,
        q: u8,
    );
}

fn main() {}
