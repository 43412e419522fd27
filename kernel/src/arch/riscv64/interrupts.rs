//! Device interrupts and interrupts between cores, on either kind of controller.

use super::controller::{Controller, IPI_IDENTITY};
use super::imsic::KERNEL_FILE;
use super::{csr, mmio, platform};
use crate::arch::Line;

#[inline]
fn controller() -> &'static Controller {
    &platform::get().controller
}

/// The highest source of this machine.
pub fn sources() -> usize {
    platform::get().sources
}

/// Makes a core enter the kernel, or ends its wait for an interrupt.
pub fn interrupt_core(core: usize) {
    match controller() {
        Controller::Plic(_) => {
            mmio::fence();
            let hart = platform::get().core_ids()[core];
            sbi_rt::send_ipi(sbi_rt::HartMask::from_mask_base(1, hart));
        }
        Controller::Aia(aia) => aia.imsic.signal(core, KERNEL_FILE, IPI_IDENTITY),
    }
}

/// Takes what devices and other cores have sent this core, and calls `each` with every device's
/// source. It needs no lock.
#[inline(always)]
pub fn claim(core: usize, mut each: impl FnMut(usize)) {
    let controller = controller();
    let mut is_pending = true;
    match controller {
        Controller::Plic(_) => {
            is_pending = csr::SIP.clear(csr::SOFTWARE_INTERRUPT) & csr::EXTERNAL_INTERRUPT != 0;
        }
        Controller::Aia(aia) => aia.imsic.lower_stuck_line(),
    }
    // Until nothing is left: in QEMU a claim that races with a message can leave the line low.
    while is_pending {
        let source = match controller {
            Controller::Plic(plic) => plic.claim(core),
            Controller::Aia(aia) => aia.imsic.claim().map(|identity| identity - IPI_IDENTITY),
        };
        match source {
            None => is_pending = false,
            // No device has source 0.
            Some(0) => {}
            Some(source) => each(source),
        }
    }
    mmio::fence();
}

/// Sends the source to its core. If `masked`, nothing arrives before [`unmask`].
pub fn connect(line: Line, masked: bool) {
    mmio::fenced(|| match controller() {
        Controller::Plic(plic) => {
            plic.enable(line.source, line.core, true);
            if !masked {
                plic.complete(line.source, line.core);
            }
        }
        Controller::Aia(aia) => {
            aia.aplic.connect(line, aia.kernel_target(line));
            if !masked {
                aia.aplic.unmask(line.source);
            }
        }
    });
}

/// Stops the source from going anywhere. An edge that comes meanwhile is kept.
pub fn disconnect(line: Line) {
    mmio::fenced(|| match controller() {
        Controller::Plic(plic) => plic.enable(line.source, line.core, false),
        Controller::Aia(aia) => aia.aplic.disconnect(line),
    });
}

/// Drops an edge that a disconnected source has kept, so that its next owner does not get it.
pub fn reset(source: usize) {
    if let Controller::Aia(aia) = controller() {
        mmio::fenced(|| aia.aplic.reset(source));
    }
}

/// Holds back a source that was just claimed. A PLIC does that by itself.
#[inline]
pub fn mask(source: usize) {
    if let Controller::Aia(aia) = controller() {
        mmio::fenced(|| aia.aplic.mask(source));
    }
}

/// Lets a masked source through again.
pub fn unmask(line: Line) {
    mmio::fenced(|| match controller() {
        Controller::Plic(plic) => plic.complete(line.source, line.core),
        Controller::Aia(aia) => {
            // Only a level that is still asserted may arrive.
            if !line.edge {
                aia.aplic.connect(line, aia.kernel_target(line));
            }
            aia.aplic.unmask(line.source);
        }
    });
}
