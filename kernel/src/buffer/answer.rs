//! Writing an answer.

use crate::object::thread::Rings;
use rel4_sys::extension::syscall_buffer::answer;
use rel4_sys::message::MessageInfo;

#[inline(always)]
pub fn write_answer(
    rings: &Rings,
    token: usize,
    label: usize,
    words: impl IntoIterator<Item = usize>,
) {
    let entry = rings.answers.push();
    let places = entry[answer::WORDS..].iter().zip(words);
    let length = places.map(|(place, word)| place.set(word)).count();
    entry[answer::TOKEN].set(token);
    entry[answer::INFO].set(MessageInfo::new(label, 0, length).0);
}
