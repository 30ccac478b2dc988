"""The read-outs: each turns an outcome's learned counts into risks, through one interface."""
