//! A query, and the checks of its reply.

use super::name::are_equal;
use super::{Error, Result};
use alloc::vec::Vec;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, OPCODE, Packet, PacketFlag, Question, ResourceRecord, TYPE};
use simple_dns::{RCODE, header_buffer};

/// The longest chain of CNAME records.
const MOST_ALIASES: usize = 8;

pub struct Query<'a> {
    id: u16,
    question: Question<'a>,
    pub bytes: Vec<u8>,
}

/// What a message from the server is.
pub enum Reply {
    /// It does not belong to this query.
    Unrelated,
    /// It has the query's ID, and cannot be read.
    Malformed,
    Truncated,
    Whole(Result<Answer>),
}

/// The answer section of a reply.
pub struct Answer(Vec<ResourceRecord<'static>>);

pub enum Found {
    /// At least one.
    Records(Vec<RData<'static>>),
    /// The end of a chain of aliases, of which the reply says no more.
    Alias(Name<'static>),
}

impl<'a> Query<'a> {
    pub fn new(name: &Name<'a>, kind: TYPE) -> Result<Self> {
        let mut id = [0; 2];
        rel4::random::fill(&mut id)?;
        let id = u16::from_ne_bytes(id);
        let question = Question::new(name.clone(), kind.into(), CLASS::IN.into(), false);
        let mut packet = Packet::new_query(id);
        packet.set_flags(PacketFlag::RECURSION_DESIRED);
        packet.questions.push(question.clone());
        let unwritable = |_| Error::InvalidName("it does not fit in a query");
        Ok(Self {
            id,
            question,
            bytes: packet.build_bytes_vec().map_err(unwritable)?,
        })
    }

    pub fn check(&self, bytes: &[u8]) -> Reply {
        let has = |flag| header_buffer::has_flags(bytes, flag).unwrap_or(false);
        if header_buffer::id(bytes).ok() != Some(self.id) || !has(PacketFlag::RESPONSE) {
            return Reply::Unrelated;
        }
        // Before parsing, since the server may have cut it anywhere.
        if has(PacketFlag::TRUNCATION) {
            return Reply::Truncated;
        }
        let Ok(packet) = Packet::parse(bytes) else {
            return Reply::Malformed;
        };
        let is_ours = match &packet.questions[..] {
            [own] => {
                are_equal(&own.qname, &self.question.qname)
                    && (own.qtype, own.qclass) == (self.question.qtype, self.question.qclass)
            }
            // A server may leave the question out of an error that is not about the name.
            [] => !matches!(packet.rcode(), RCODE::NoError | RCODE::NameError),
            _ => false,
        };
        if !is_ours || packet.opcode() != OPCODE::StandardQuery {
            return Reply::Unrelated;
        }
        let is_referral = packet.answers.is_empty()
            && !has(PacketFlag::RECURSION_AVAILABLE)
            && !has(PacketFlag::AUTHORITATIVE_ANSWER);
        Reply::Whole(match packet.rcode() {
            RCODE::NoError if is_referral => Err(Error::BadReply),
            RCODE::NoError => {
                let records = packet.answers.into_iter().map(ResourceRecord::into_owned);
                Ok(Answer(records.collect()))
            }
            RCODE::NameError => Err(Error::NotFound),
            code => Err(Error::Server(code as u8)),
        })
    }
}

impl Answer {
    /// Follows `name` through its aliases, and adds their number to `aliases`. The records of all other
    /// names are ignored.
    pub fn follow(&self, name: &Name, kind: TYPE, aliases: &mut usize) -> Result<Found> {
        let mut target: Option<&Name<'static>> = None;
        loop {
            let name = target.unwrap_or(name);
            let is_own = |record: &&ResourceRecord| {
                record.class == CLASS::IN && are_equal(&record.name, name)
            };
            let (mut records, mut alias) = (Vec::new(), None);
            for record in self.0.iter().filter(is_own) {
                match &record.rdata {
                    RData::CNAME(next) => alias = Some(&next.0),
                    // A record without data still has its type.
                    RData::Empty(_) => {}
                    data if data.type_code() == kind => records.push(data.clone()),
                    _ => {}
                }
            }
            if !records.is_empty() {
                return Ok(Found::Records(records));
            }
            if alias.is_none() {
                return target.cloned().map(Found::Alias).ok_or(Error::NoRecord);
            }
            (target, *aliases) = (alias, *aliases + 1);
            if *aliases > MOST_ALIASES {
                return Err(Error::TooManyAliases);
            }
        }
    }
}
