//! What a waiting rank and its launcher tell each other.

use super::Core;

impl Core {
    /// Acts on what the launcher has said since the last time.
    pub(super) fn hear_launcher(&mut self) {
        self.launcher.exit_if_dead();
    }
}
