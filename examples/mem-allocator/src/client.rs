//! A client: in each round it gets pages, writes and verifies them, and gives them back.

use crate::server::Request;
use async_channel::{Receiver, Sender};
use rel4::memory::PAGE_SIZE;

const GONE: &str = "the server outlives its clients";

pub async fn run(id: usize, pages: usize, server: Sender<Request>, rounds: Receiver<()>) {
    let (reply, replies) = async_channel::bounded(1);
    let mut round = 0;
    while rounds.recv().await.is_ok() {
        round += 1;
        server
            .send(Request::Allocate {
                pages,
                reply: reply.clone(),
            })
            .await
            .expect(GONE);
        let mut mapped = replies.recv().await.expect(GONE);
        assert_eq!(mapped.len(), pages);

        // All are written before any is read, so two addresses of one frame would show.
        let stamp = |page: usize| (id << 48 | round << 32 | page).to_le_bytes();
        let place = |page: usize| page * 8 % PAGE_SIZE..page * 8 % PAGE_SIZE + 8;
        for (page, memory) in mapped.iter_mut().enumerate() {
            memory[..8].copy_from_slice(&stamp(page));
            memory[place(page)].copy_from_slice(&stamp(page));
        }
        for (page, memory) in mapped.iter().enumerate() {
            assert!(
                memory[..8] == stamp(page) && memory[place(page)] == stamp(page),
                "page {page} was overwritten"
            );
        }
        server.send(Request::Free(mapped)).await.expect(GONE);
    }
}
