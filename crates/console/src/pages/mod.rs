//! The pages. Each module registers its routes, gathers what its template shows, and reads its forms.

mod approvals;

use crate::routes::Routes;

pub(crate) fn register(routes: &mut Routes) {
    approvals::register(routes);
}
