"""The read-outs, or methods of prediction: each turns an outcome's learned counts into risks, through one interface."""
