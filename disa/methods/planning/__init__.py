"""Plans from impressions alone: a likelihood with lost auctions, and value iteration."""
