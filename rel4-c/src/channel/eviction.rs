//! Which channel a ring closes when it has no room for a new one, so that no client can lock others out.

use crate::config::MAX_CHANNELS;
use rel4_sys::protocol::broker::Caller;

const _: () = assert!(MAX_CHANNELS <= u8::MAX as usize + 1);

/// The position of the newest channel of the client process that has the most.
///
/// `None` unless that has at least two more than the `newcomer` process, since with one more the two
/// would only change places. The ring's own connect is no `newcomer`, and counts as having none.
/// `client` gives the client of each position below `positions`, if that has a server's end.
pub fn choose(
    positions: usize,
    client: impl Fn(usize) -> Option<Caller>,
    newcomer: Option<u64>,
) -> Option<usize> {
    let client = |&position: &u8| client(position.into());
    let process = |position: &u8| client(position).map(|caller| caller.process);
    let key = |position: &u8| client(position).map(|caller| (caller.process, caller.connection));
    let order = &mut [0; MAX_CHANNELS][..positions];
    // Sorting keeps this cheap, since any client can have it run again and again. The standard sort
    // would add 14 KiB of code.
    for position in 0..positions {
        let place = order[..position].partition_point(|other| key(other) < key(&(position as u8)));
        order.copy_within(place..position, place + 1);
        order[place] = position as u8;
    }
    let groups = || {
        let all = order.chunk_by(|one, other| process(one) == process(other));
        all.filter(|group| process(&group[0]).is_some())
    };
    let own = groups().find(|group| process(&group[0]) == newcomer);
    let largest = groups().max_by_key(|group| group.len())?;
    let newest = *largest.last()?;
    (largest.len() >= own.map_or(0, <[u8]>::len) + 2).then_some(newest.into())
}
