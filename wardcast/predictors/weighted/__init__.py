"""The `weighted` read-out, a method of prediction: naive Bayes with a learned weight on each feature."""
