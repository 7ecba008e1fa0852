"""Labels as people make them: tables, workbooks, and the exports of annotation tools."""
