"""The `weighted` read-out, a method of prediction: naive Bayes with learned weights, plus interaction tables."""
