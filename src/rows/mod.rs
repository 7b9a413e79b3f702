//! Row locks, and who may end a row.
//!
//! Why two transactions never both end a row, or hold conflicting locks on it: each looks at the row's marks and
//! claims, and adds its own, under the short lock of the row's window. Marks are read whatever has since deleted
//! their tuples, in every generation that has been open since the row was seen live, so compaction hides none.
//!
//! A lock is a mark whose tuple its own transaction deletes at once. Others can read it while that transaction runs,
//! across a restart too if it is prepared, and afterwards it is dead.

pub mod fetch;
mod marker;
pub mod serializable;
mod waiting;

pub use self::marker::{Hold, Marker, Pending, Verdict};
pub use self::waiting::{Outcome, Patience, wait_for};
