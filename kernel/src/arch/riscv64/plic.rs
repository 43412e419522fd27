//! The platform-level interrupt controller. It holds a source back from its claim to its completion.

use super::mmio::Registers;
use rel4_sys::MAX_CORES;

const PRIORITIES: usize = 0;
const ENABLES: usize = 0x2000;
const ENABLES_STRIDE: usize = 0x80;
const CONTEXTS: usize = 0x20_0000;
const CONTEXT_STRIDE: usize = 0x1000;
const THRESHOLD: usize = 0;
const CLAIM: usize = 4;

pub struct Plic {
    pub registers: Registers,
    /// The supervisor context of each core.
    pub contexts: [usize; MAX_CORES],
}

impl Plic {
    pub fn init_core(&self, core: usize) {
        self.registers.write(self.context(core) + THRESHOLD, 0u32);
    }

    /// Starts or stops sending the source to this core.
    pub fn enable(&self, source: usize, core: usize, enabled: bool) {
        let offset = ENABLES + self.contexts[core] * ENABLES_STRIDE + 4 * (source / 32);
        let others = self.registers.read::<u32>(offset) & !(1 << (source % 32));
        self.registers
            .write(offset, others | u32::from(enabled) << (source % 32));
        // Last, because QEMU looks at the sources again after this write and not after that one.
        self.registers
            .write(PRIORITIES + 4 * source, u32::from(enabled));
    }

    #[inline]
    pub fn claim(&self, core: usize) -> Option<usize> {
        let source = self.registers.read::<u32>(self.context(core) + CLAIM);
        (source != 0).then_some(source as usize)
    }

    /// Lets a claimed source through again. It must be enabled for this core.
    pub fn complete(&self, source: usize, core: usize) {
        self.registers
            .write(self.context(core) + CLAIM, source as u32);
    }

    fn context(&self, core: usize) -> usize {
        CONTEXTS + self.contexts[core] * CONTEXT_STRIDE
    }
}
