"""From timelines to results: groups compared, raters scored, clips cut, labels handed over."""
