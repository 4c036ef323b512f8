//! Hadoop YARN's protocols, translated to Heddle's.
