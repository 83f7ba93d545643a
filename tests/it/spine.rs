//! Spine.
