//! Nodes with their ancestors, which the `fdt` crate does not keep. A node's addresses and its
//! status depend on them.

use super::CELL;
use core::ops::Range;
use fdt::Fdt;
use fdt::node::FdtNode;

/// A node and the path to it.
#[derive(Clone, Copy)]
pub struct Node<'n> {
    /// The node itself.
    pub own: FdtNode<'n, 'n>,
    /// The bus that it is on. The root has none.
    pub parent: Option<&'n Node<'n>>,
}

impl<'n> Node<'n> {
    /// Whether it and all its ancestors are in use.
    pub fn is_enabled(self) -> bool {
        is_okay(self.own) && self.parent.is_none_or(|parent| parent.is_enabled())
    }

    /// The physical addresses of its `reg` entries. Those that the harts cannot reach are left out.
    pub fn regions(self) -> impl Iterator<Item = Range<usize>> + 'n {
        let entries = self.own.raw_reg().into_iter().flatten();
        // With no cells for either number, the entries would never end.
        let entries = entries.take_while(|entry| !entry.address.is_empty());
        entries.filter_map(move |entry| {
            let start = self.parent?.translate(integer(entry.address)?)?;
            Some(start..start.saturating_add(integer(entry.size)?))
        })
    }

    /// The physical address of an address on the bus that this node is.
    fn translate(self, address: usize) -> Option<usize> {
        let Some(parent) = self.parent else {
            return Some(address);
        };
        let ranges = self.own.property("ranges")?.value;
        if ranges.is_empty() {
            return parent.translate(address);
        }
        let (own, outer) = (self.own.cell_sizes(), parent.own.cell_sizes());
        let cells = own.address_cells + outer.address_cells + own.size_cells;
        let mut windows = ranges.chunks_exact(CELL * cells.max(1));
        parent.translate(windows.find_map(|window| {
            let (inner_start, rest) = window.split_at(CELL * own.address_cells);
            let (outer_start, size) = rest.split_at(CELL * outer.address_cells);
            let offset = address.checked_sub(integer(inner_start)?)?;
            integer(outer_start)?.checked_add((offset < integer(size)?).then_some(offset)?)
        })?)
    }

    fn search<T>(self, visit: &mut dyn FnMut(Node<'_>) -> Option<T>) -> Option<T> {
        let parent = Some(&self);
        visit(self)
            .or_else(|| (self.own.children()).find_map(|own| Node { own, parent }.search(visit)))
    }
}

/// Visits the nodes in order, until one gives a result.
pub fn find<T>(tree: &Fdt<'_>, mut visit: impl FnMut(Node<'_>) -> Option<T>) -> Option<T> {
    let own = tree.find_node("/")?;
    Node { own, parent: None }.search(&mut visit)
}

/// Like [`find`], among the enabled devices that are compatible with one of these names.
pub fn find_device<T>(
    tree: &Fdt<'_>,
    names: &[&str],
    mut visit: impl FnMut(Node<'_>) -> Option<T>,
) -> Option<T> {
    find(tree, |node| {
        (is_compatible(node.own, names) && node.is_enabled()).then(|| visit(node))?
    })
}

/// Whether its `compatible` list has one of these names.
pub fn is_compatible(node: FdtNode<'_, '_>, names: &[&str]) -> bool {
    let own = node.compatible();
    own.is_some_and(|own| own.all().any(|name| names.contains(&name)))
}

/// Whether the node's own `status` says that it is in use.
pub fn is_okay(node: FdtNode<'_, '_>) -> bool {
    matches!(text(node, "status"), None | Some("okay" | "ok"))
}

/// A property of one or two cells.
pub fn number(node: FdtNode<'_, '_>, property: &str) -> Option<usize> {
    node.property(property)?.as_usize()
}

/// A property that is one string.
pub fn text<'a>(node: FdtNode<'_, 'a>, property: &str) -> Option<&'a str> {
    node.property(property)?.as_str()
}

/// The number that these cells hold, if it fits.
pub fn integer(cells: &[u8]) -> Option<usize> {
    let append = |high: usize, &byte| Some(high.checked_mul(0x100)? | usize::from(byte));
    cells.iter().try_fold(0, append)
}
