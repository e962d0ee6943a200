"""`disa explain`: why did this shopper see that?"""
