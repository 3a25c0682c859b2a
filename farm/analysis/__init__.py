"""Works out what stored rows say: results, summaries, comparisons and the gate's verdicts."""
