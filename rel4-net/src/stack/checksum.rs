//! The checksums of IPv4's header and of TCP. smoltcp loads their bytes one by one, which takes a tenth
//! of a request's instructions, so it is told to leave them alone.

use super::packet::Packet;
use smoltcp::wire::{IPV4_HEADER_LEN, Icmpv4Message, Icmpv4Packet, IpProtocol, Ipv4Packet};
use zerocopy::FromBytes;

/// Where each header has its checksum.
const IN_IPV4: usize = 10;
const IN_TCP: usize = 16;
/// From this many bytes on, [`add_long`] is worth its call.
const LONG: usize = 256;

/// The sum of the bytes' 16-bit words in the machine's order, with its carries still to be folded in.
#[inline(never)]
fn sum(mut bytes: &[u8]) -> u64 {
    let half = |pair: &[u8; 2]| u64::from(u16::from_ne_bytes(*pair));
    let mut total = 0;
    // The Ethernet header leaves a packet two bytes off a word.
    if bytes.as_ptr().addr() & 2 != 0
        && let Some((first, rest)) = bytes.split_first_chunk()
    {
        (total, bytes) = (half(first), rest);
    }
    if bytes.len() >= LONG {
        (total, bytes) = add_long(total, bytes);
    }
    if let Ok((words, rest)) = <[u32]>::ref_from_prefix(bytes) {
        let (groups, words) = words.as_chunks::<4>();
        let add = |total, &word: &u32| total + u64::from(word);
        total = (groups.iter()).fold(total, |total, group| group.iter().fold(total, add));
        (total, bytes) = (words.iter().fold(total, add), rest);
    }
    let (pairs, last) = bytes.as_chunks();
    total + pairs.iter().map(half).sum::<u64>() + last.first().map_or(0, |&last| half(&[last, 0]))
}

/// Adds all but the last few bytes, and returns those. It loads half as often, which QEMU makes dear.
#[inline(never)]
fn add_long(mut total: u64, mut bytes: &[u8]) -> (u64, &[u8]) {
    if bytes.as_ptr().addr() % 8 == 4
        && let Some((first, rest)) = bytes.split_first_chunk()
    {
        (total, bytes) = (total + u64::from(u32::from_ne_bytes(*first)), rest);
    }
    let Ok((runs, rest)) = <[[u64; 16]]>::ref_from_prefix(bytes) else {
        return (total, bytes);
    };
    let (mut wrapped, mut upper) = (0u64, 0);
    for run in runs {
        for &word in run {
            (wrapped, upper) = (wrapped.wrapping_add(word), upper + (word >> 32));
        }
    }
    let lower = wrapped.wrapping_sub(upper << 32);
    (total + lower + upper, rest)
}

/// It is 0 over bytes that include their own good checksum.
#[inline]
fn finish(total: u64) -> u16 {
    let (folded, carry) = (total as u32).overflowing_add((total >> 32) as u32);
    let folded = folded + u32::from(carry);
    // The upper half gets the sum of both, and the lower one's carry.
    !(folded.wrapping_add(folded.rotate_left(16)) >> 16) as u16
}

#[inline(always)]
fn of_header(packet: &Packet) -> u16 {
    match <[u16; IPV4_HEADER_LEN / 2]>::ref_from_bytes(packet.header) {
        Ok(words) => finish(words.iter().map(|&word| u64::from(word)).sum()),
        Err(_) => finish(sum(packet.header)),
    }
}

#[inline(always)]
fn of_segment(packet: &Packet) -> u16 {
    let (header, payload) = (packet.header.len(), packet.payload.len());
    let rest = u16::from(u8::from(IpProtocol::Tcp)) + payload as u16;
    // The addresses end a header that has no options.
    let total = match packet.is_ipv4() && header != IPV4_HEADER_LEN {
        false => sum(&packet.bytes[header - packet.addresses.len()..header + payload]),
        true => sum(packet.addresses) + sum(packet.payload),
    };
    finish(total + u64::from(rest.to_be()))
}

#[inline(always)]
pub fn is_good(packet: &Packet) -> bool {
    (!packet.is_ipv4() || of_header(packet) == 0)
        && (packet.protocol != IpProtocol::Tcp || of_segment(packet) == 0)
}

/// For a packet that has zeros in their places.
#[inline(always)]
pub fn fill(bytes: &mut [u8]) {
    let Some(packet) = Packet::parse(bytes) else {
        return;
    };
    let header = packet.is_ipv4().then(|| of_header(&packet));
    let segment = (packet.protocol == IpProtocol::Tcp).then(|| of_segment(&packet));
    let is_icmp = packet.protocol == IpProtocol::Icmp;
    for (at, checksum) in [(IN_IPV4, header), (packet.header.len() + IN_TCP, segment)] {
        if let Some(checksum) = checksum {
            bytes[at..at + 2].copy_from_slice(&checksum.to_ne_bytes());
        }
    }
    if is_icmp {
        fill_quoted(&mut bytes[IPV4_HEADER_LEN..]);
    }
}

/// smoltcp also leaves out the checksum of a header that an error quotes.
#[cold]
fn fill_quoted(message: &mut [u8]) {
    const QUOTE: usize = 8;
    if Icmpv4Packet::new_unchecked(&*message).msg_type() == Icmpv4Message::DstUnreachable {
        Ipv4Packet::new_unchecked(&mut message[QUOTE..]).fill_checksum();
        Icmpv4Packet::new_unchecked(message).fill_checksum();
    }
}
