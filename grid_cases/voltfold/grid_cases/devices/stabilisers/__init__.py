"""Power system stabilisers. Each sets `stabiliser_output`, which the exciter reads."""
