# CRISP's four parts, added to ECLIPSE and left out in turn. ARSP and ISC also change step 0, as in the paper.
extends: r50
compare:
  rows:
    none: {method: eclipse}
    ARSP: {base.loss.isc: 0, incremental: {loss: {isc: 0, ic: 0}, init.method: mean}}
    ARSP + ISC: {incremental: {loss.ic: 0, init.method: mean}}
    all but IC: {incremental.loss.ic: 0}
    all but PCA: {incremental.init.method: mean}
    all but ISC: {base.loss.isc: 0, incremental.loss.isc: 0}
    all but ARSP: {base.prompts: false, incremental.prompts: false}
    all: {}
