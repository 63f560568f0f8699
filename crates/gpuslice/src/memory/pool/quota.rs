//! In a slice, has a pool give its free memory back when the quota is lowered.

use std::sync::Arc;
use std::time::Duration;

use super::Pool;
use crate::memory::{Kind, Resource};
use crate::{Result, runtime, slice};

const LOOK_EVERY: Duration = Duration::from_millis(100);

pub fn follow(pool: &Arc<Pool>) -> Result {
    if !slice::is_within() || !matches!(pool.kind(), Kind::Device | Kind::Managed) {
        return Ok(());
    }
    let (mut quota, pool) = (pool.card.beside_captures(|_| pool.card.memory())?.total, Arc::downgrade(pool));
    let mut is_over = false;
    // The pool may be dropped here, so that too happens before the process exits.
    let mut look = move || {
        let pool = pool.upgrade()?;
        // A failure is the next allocation's to report.
        let _ = pool.card.beside_captures(|_| {
            let memory = pool.card.memory()?;
            // Blocks that are live or in use now follow as they come free, for as long as the slice has no room.
            is_over = std::mem::replace(&mut quota, memory.total) > memory.total || is_over && memory.free == 0;
            if is_over { pool.shrink() } else { Ok(0) }
        });
        Some(())
    };
    let watch = move || {
        while let Ok(Some(())) = runtime::in_background(&mut look) {
            std::thread::sleep(LOOK_EVERY);
        }
    };
    Ok(std::thread::Builder::new().name("gpuslice-pool".into()).spawn(watch).map(drop)?)
}
