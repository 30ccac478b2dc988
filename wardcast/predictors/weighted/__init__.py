"""The `weighted` read-out: naive Bayes with a learned weight on each finding."""
