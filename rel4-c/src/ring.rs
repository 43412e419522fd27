//! A thread's ring: it starts entries, looks at every source, and sleeps for all of them at once.
//!
//! A signal only ends the sleep. What has happened is always read from memory, so it does no harm if
//! another call of the thread takes a signal away.
#![allow(unsafe_code)]

use crate::broker::{Broker, Request};
use crate::channel::Channels;
use crate::config::Config;
use crate::entry::{Entries, Entry, Work};
use crate::error::{Error, Result, require};
use crate::kernel::{self, DEPTH};
use crate::operations::Operations;
use crate::space::Space;
use crate::syscalls::Syscalls;
use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ops::RangeInclusive;
use rel4_sys::extension::syscall_buffer::request;
use rel4_sys::extension::{FEATURE_GUEST_FILES, NO_DEADLINE, SleepFlags};
use rel4_sys::label::Label;
use rel4_sys::message::MessageInfo;
use rel4_sys::object::ObjectType;
use rel4_sys::protocol::channel::Options;
use rel4_sys::trap;
use uintr_rt::{Backend, Receiver, Sleep};

/// The starts of an operation, and its reply. The kernel's answer to these ends no sleep.
const QUIET_LABELS: RangeInclusive<usize> =
    Label::OperationCall as usize..=Label::OperationReplyRecv as usize;

/// One thread's entries, completions, operations and channels. Only that thread may use it.
pub struct Ring {
    space: Space,
    sources: Sources,
}

struct Sources {
    entries: Entries,
    syscalls: Syscalls,
    operations: Operations,
    channels: Option<Channels>,
    /// Whether a channel's entry has started since the last flush.
    needs_flush: bool,
    /// Whether a request is queued whose answer completes an entry, but ends no sleep.
    has_quiet_request: bool,
    /// It lies apart from the ring, since an interrupt handler writes to it.
    receiver: &'static Receiver,
    tcb: usize,
}

impl Ring {
    /// # Safety
    /// The configuration is as its fields say, until the ring is destroyed.
    pub(crate) unsafe fn create(config: Config) -> Result<&'static mut Self> {
        let abi = kernel::find_abi();
        config.check(abi)?;
        // SAFETY: it has been checked, and the caller vouches for the rest.
        let mut space = unsafe { Space::new(config, abi) };
        // First, since a second ring would otherwise fail on the slots or the addresses of the first.
        Syscalls::check_thread(space.kernel, config.tcb)?;
        space.check_cnode()?;
        let place = space.table(1, |_| MaybeUninit::<Self>::uninit());
        match place.and_then(|place| Ok((place, Sources::new(&mut space, &config)?))) {
            Ok((place, sources)) => Ok(place[0].write(Self { space, sources })),
            Err(error) => {
                // SAFETY: all that pointed into the space has been dropped.
                unsafe { space.clear() };
                Err(error)
            }
        }
    }

    /// # Safety
    /// The ring came from `create`. Neither it nor anything that it gave out is used again.
    pub(crate) unsafe fn destroy(ring: *mut Self) {
        // SAFETY: the ring is valid, and is moved out of the memory that goes away.
        let Self { space, sources } = unsafe { ring.read() };
        if let Some(Channels { broker, .. }) = sources.channels {
            let thread = broker.thread;
            // SAFETY: it unmaps the channels and the thread's page, which are not used again.
            _ = unsafe { broker.call::<()>(&Request::Unregister { thread }) };
        }
        if sources.receiver.backend().exports_doorbell() {
            detach(&space, sources.tcb);
        }
        // SAFETY: the caller's promise. A thread that is detached runs no handler.
        unsafe { space.clear() };
    }

    pub(crate) fn entries(&self) -> &Entries {
        &self.sources.entries
    }

    pub(crate) fn operations(&self) -> &Operations {
        &self.sources.operations
    }

    pub(crate) fn submit(&mut self) -> Result {
        self.start_prepared();
        self.poll();
        self.enter_kernel();
        self.entries().check_reuse()
    }

    pub(crate) fn peek(&mut self) -> Option<&'static Entry> {
        if self.entries().first_completed().is_none() {
            self.poll();
            self.enter_kernel();
        }
        self.entries().first_completed()
    }

    /// The oldest completed entry. With a deadline it may wait with nothing in flight, as a sleep.
    pub(crate) fn wait_for_completion(&mut self, deadline: u64) -> Result<&'static Entry> {
        let is_idle = move |entries: &Entries| deadline == NO_DEADLINE && entries.are_all_free();
        self.wait(deadline, is_idle)?;
        (self.entries().first_completed()).ok_or(Error::NothingInFlight)
    }

    /// Takes an entry. Only the program can free one that has completed, so that ends the wait too.
    pub(crate) fn wait_for_entry(&mut self, deadline: u64) -> Result<&'static Entry> {
        // The wait would end at a completion without submitting, which may be all that it takes.
        if !self.entries().has_free() && self.entries().first_completed().is_some() {
            self.submit()?;
        }
        self.wait(deadline, Entries::has_free)?;
        self.entries().take().ok_or(Error::UnseenCompletion)
    }

    /// Waits until there is a completion, or until `is_over` holds.
    #[inline(always)]
    fn wait(&mut self, deadline: u64, is_over: impl Fn(&Entries) -> bool) -> Result {
        let is_over =
            move |entries: &Entries| entries.first_completed().is_some() || is_over(entries);
        self.entries().check_reuse()?;
        match is_over(self.entries()) {
            true => Ok(()),
            false => self.submit_and_sleep(deadline, is_over),
        }
    }

    /// It is not inlined, so that a wait which finds a completion saves few registers.
    #[inline(never)]
    fn submit_and_sleep(&mut self, deadline: u64, is_over: impl Fn(&Entries) -> bool) -> Result {
        let mut is_late = false;
        while !is_over(self.entries()) {
            require(!is_late, Error::TimedOut)?;
            is_late = deadline != NO_DEADLINE && trap::ticks() >= deadline;
            self.start_prepared();
            self.poll();
            if !is_late && !is_over(self.entries()) {
                self.sources.sleep(deadline);
            }
            self.enter_kernel();
        }
        Ok(())
    }

    pub(crate) fn listen(&mut self, name: &str, options: Options) -> Result<u64> {
        (self.sources.channels.as_mut().ok_or(Error::NoBroker)?).listen(name, options)
    }

    pub(crate) fn unlisten(&mut self, listener: u64) -> Result {
        self.close_with(|channels, entries| channels.unlisten(entries, listener))
    }

    pub(crate) fn close(&mut self, channel: u64) -> Result {
        self.close_with(|channels, entries| channels.close(entries, channel))
    }

    fn close_with(&mut self, close: impl FnOnce(&mut Channels, &Entries) -> Result) -> Result {
        let Sources {
            channels, entries, ..
        } = &mut self.sources;
        let channels = channels.as_mut().ok_or(Error::NoBroker)?;
        close(channels, entries)?;
        channels.flush(&mut self.space, entries);
        channels.signal.send();
        Ok(())
    }

    fn start_prepared(&mut self) {
        while let Some(entry) = self.entries().start_next() {
            if let Err(error) = self.start(entry) {
                self.entries().complete(entry, Err(error));
            }
        }
    }

    /// Requests and messages wait in different queues. To keep their order, each kind first has the
    /// other kind's queue sent on.
    fn start(&mut self, entry: &'static Entry) -> Result {
        entry.check_options()?;
        let sources = &mut self.sources;
        match entry.work.get() {
            Work::Invalid(error) => return Err(error),
            Work::Invoke { cptr, info, named } => {
                let label = named.map_or(info.label(), |label| self.space.kernel.number(label));
                let info = MessageInfo::new(label, info.caps(), info.length());
                sources.make_room(&mut self.space)?;
                sources.has_quiet_request |= QUIET_LABELS.contains(&info.label());
                let completion = entry.completion.borrow();
                let (words, caps) = completion.words.split_at(request::MAX_WORDS);
                sources.syscalls.push(entry, cptr, info, caps, words);
            }
            Work::Operation {
                operation,
                label,
                target,
            } => {
                sources.make_room(&mut self.space)?;
                let cptr = sources.operations.start(entry, operation)?;
                sources.has_quiet_request |= label == Label::OperationReply;
                let info = MessageInfo::new(label as usize, 0, 1);
                sources.syscalls.push(entry, cptr, info, &[], &[target]);
            }
            Work::Cancel { user_data } => return sources.cancel(&mut self.space, entry, user_data),
            _ => {
                if sources.syscalls.has_requests() {
                    sources.run_requests();
                }
                sources.needs_flush = true;
                let channels = sources.channels.as_mut().ok_or(Error::NoBroker)?;
                channels.start(&mut self.space, &sources.entries, entry)?;
            }
        }
        Ok(())
    }

    /// Looks at every source, and publishes what the channels have queued.
    fn poll(&mut self) {
        let Sources {
            channels,
            entries,
            needs_flush,
            receiver,
            ..
        } = &mut self.sources;
        // First, so that a vector which comes during the look keeps the thread from sleeping.
        receiver.take();
        if let Some(channels) = channels {
            channels.poll(&mut self.space, entries);
            channels.flush(&mut self.space, entries);
            *needs_flush = false;
        }
        self.sources.poll_operations();
    }

    fn enter_kernel(&mut self) {
        self.sources.run_requests();
        if let Some(channels) = &mut self.sources.channels {
            channels.signal.send();
        }
    }
}

impl Sources {
    fn new(space: &mut Space, config: &Config) -> Result<Self> {
        let (kernel, tcb) = (space.kernel, config.tcb);
        let was_reused = &space.table(1, |_| Cell::new(false))?[0];
        let table = space.table(config.entries, |index| Entry::new(index, was_reused))?;
        let entries = Entries::new(table, was_reused);
        let syscalls = Syscalls::new(space, tcb, config.entries)?;
        let operations = Operations::new(space, config.operations)?;
        let notification = space.make(ObjectType::Notification, 1)?;
        // SAFETY: binding changes no memory.
        unsafe { kernel.invoke(tcb, Label::TcbBindNotification, &[notification], &[]) }
            .map_err(|_| Error::HasRing)?;
        // SAFETY: the notification is bound to the calling thread until the space is cleared.
        let receiver = &space.table(1, |_| unsafe { Receiver::new(notification, true) })?[0];
        let doorbell = attach(space, config)?;
        let register = |space: &mut Space| Broker::register(space, config, notification, doorbell);
        let channels = (config.broker != 0 && config.channels != 0)
            .then(|| Channels::new(space, config.channels, register))
            .transpose()
            .inspect_err(|_| doorbell.into_iter().for_each(|_| detach(space, tcb)))?;
        if doorbell.is_some() {
            // SAFETY: the kernel has attached the thread. The receiver stays in its table until
            // `destroy` has detached the thread again.
            unsafe { receiver.attach(Backend::offered(FEATURE_GUEST_FILES)) };
        }
        Ok(Self {
            entries,
            syscalls,
            operations,
            channels,
            needs_flush: false,
            has_quiet_request: false,
            receiver,
            tcb,
        })
    }

    fn take_signal(&mut self) -> Option<usize> {
        self.channels.as_mut()?.signal.0.take()
    }

    /// Readies the syscall buffer for one more request, which must not overtake earlier messages.
    fn make_room(&mut self, space: &mut Space) -> Result {
        if core::mem::take(&mut self.needs_flush)
            && let Some(channels) = &mut self.channels
        {
            channels.flush(space, &self.entries);
        }
        if self.syscalls.is_full() {
            self.run_requests();
        }
        require(!self.syscalls.is_full(), Error::NoExtensions)
    }

    /// Has the kernel carry out the queued requests, if there are any, and send the signal with them.
    fn run_requests(&mut self) {
        if self.syscalls.has_requests() {
            self.has_quiet_request = false;
            self.syscalls.publish();
            trap::sleep(
                self.take_signal().unwrap_or(0),
                SleepFlags::RUN,
                NO_DEADLINE,
            );
            self.take_answers();
        }
    }

    fn take_answers(&mut self) {
        let Self {
            syscalls,
            entries,
            operations,
            ..
        } = self;
        syscalls.take_answers(entries, |entry, result| match entry.work.get() {
            // One that has started completes when it ends.
            Work::Operation {
                operation, label, ..
            } => {
                if result.is_err() || label == Label::OperationReply {
                    operations.finish(entries, operation, result);
                }
            }
            _ => entries.complete(entry, result),
        });
        self.poll_operations();
    }

    fn poll_operations(&mut self) {
        // No entry may complete while the answer to its start is still to come.
        if !self.syscalls.has_requests() {
            self.operations.poll(&self.entries, self.syscalls.ended);
        }
    }

    /// Cancels one waiting entry with this user data.
    fn cancel(&mut self, space: &mut Space, entry: &'static Entry, user_data: u64) -> Result {
        // Its start may be among these, and it may end at once.
        self.run_requests();
        self.operations.poll(&self.entries, self.syscalls.ended);
        for other in self.entries.started_with(user_data) {
            if let Some(cptr) = self.operations.awaited_by(other) {
                self.make_room(space)?;
                let info = MessageInfo::new(Label::OperationCancel as usize, 0, 0);
                self.syscalls.push(entry, cptr, info, &[], &[]);
                // So that the operation is free for the entries that follow.
                self.run_requests();
                return Ok(());
            }
            if (self.channels.as_mut()).is_some_and(|channels| channels.cancel(other)) {
                self.entries.complete(other, Err(Error::Cancelled));
                self.entries.complete(entry, Ok(()));
                return Ok(());
            }
        }
        Err(Error::NotFound)
    }

    /// Sleeps unless a source has something. One kernel entry also signals and runs the requests.
    fn sleep(&mut self, deadline: u64) {
        // The kernel signals the thread when it adds a token to an empty set.
        let may_sleep = !self.has_quiet_request
            && self.syscalls.ended.is_empty()
            && self.channels.as_mut().is_none_or(Channels::prepare_sleep);
        if !may_sleep {
            return;
        }
        let mut requests = SleepFlags::empty();
        if self.syscalls.has_requests() {
            self.syscalls.publish();
            requests = SleepFlags::RUN;
        }
        let signal = self.take_signal();
        self.receiver.sleep(Sleep {
            signal,
            requests,
            deadline,
        });
        self.take_answers();
    }
}

/// Gives the thread a guest interrupt file if it is to have one and one is free. Returns its doorbell.
fn attach(space: &mut Space, config: &Config) -> Result<Option<usize>> {
    if config.uintr_control == 0 {
        return Ok(None);
    }
    let (kernel, caps) = (space.kernel, [config.tcb, config.cnode]);
    // SAFETY: attaching changes no memory, and the thread starts with interrupts off.
    let attach = |slot| unsafe {
        kernel.invoke(
            config.uintr_control,
            Label::UintrControlAttach,
            &caps,
            &[slot, DEPTH],
        )
    };
    match space.take_slots(1, attach) {
        Err(Error::NotEnoughMemory) => Ok(None),
        slot => slot.map(Some),
    }
}

fn detach(space: &Space, tcb: usize) {
    // SAFETY: detaching changes no memory.
    _ = unsafe { space.kernel.invoke(tcb, Label::TcbDetachUintr, &[], &[]) };
}
