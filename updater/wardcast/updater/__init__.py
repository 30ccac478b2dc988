"""The service that turns facts into risks, and keeps the model learning from the outcomes that follow.

Start at `engine.core`. `runners` feed the engine, and `guards` keep broken feeds from teaching it. `lifecycle`,
`relearning` and `privacy` change a store from outside the flow of events.
"""
