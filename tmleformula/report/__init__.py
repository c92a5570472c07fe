"""From estimates and labels to summaries, tables and plots."""
