"""What stored rows say: results, comparisons, tuning outcomes and the gate's verdicts."""
